"""Tools for testing your own agents."""

from retinue.testing.scripted import ScriptedFailure, ScriptedModelServer, ScriptedReply, ScriptedRequest
from retinue.testing.system import System

__all__ = ["ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest", "System"]
