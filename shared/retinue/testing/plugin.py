"""Fixtures that pytest loads by itself wherever Retinue is installed."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from retinue.testing import ScriptedModelServer, System


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModelServer]:
    """A scripted model server. Set its `script`."""
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture
def retinue_system(scripted_model: ScriptedModelServer) -> Iterator[Callable[..., System]]:
    """Call it with a project's directory. It gives a running System, whose models `scripted_model` serves."""
    with ExitStack() as running:

        def start(project: str | os.PathLike[str], **options: Any) -> System:
            return running.enter_context(System(project, **{"model_server": scripted_model, **options}))

        yield start
