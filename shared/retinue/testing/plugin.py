"""pytest finds these fixtures by itself wherever Retinue is installed."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from retinue.testing import ScriptedModelServer, System


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModelServer]:
    """A running `ScriptedModelServer`, which stops when the test ends. Set its `script`."""
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture
def retinue_system(scripted_model: ScriptedModelServer) -> Iterator[Callable[..., System]]:
    """A function that starts a `System` and returns it, as in `retinue_system(".")`. It takes the same arguments.

    `scripted_model` serves the project's models. Each system stops when the test ends.
    """
    with ExitStack() as running:

        def start(project: str | os.PathLike[str], **options: Any) -> System:
            return running.enter_context(System(project, **{"model_server": scripted_model, **options}))

        yield start
