"""Tools for testing your own agents."""

from typing import TYPE_CHECKING

from retinue.testing.scripted import ScriptedFailure, ScriptedModelServer, ScriptedReply, ScriptedRequest
from retinue.testing.system import System

if TYPE_CHECKING:
    from retinue_embedded.runs import Run, run

__all__ = ["Run", "ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest", "System", "run"]


def __getattr__(name: str) -> object:
    """pytest loads this module at every start, and `run` needs all the services."""
    if name not in ("Run", "run"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from retinue_embedded import runs

    return getattr(runs, name)
