"""Tools for testing your own agents."""

from retinue.testing.scripted import ScriptedFailure, ScriptedModelServer, ScriptedReply, ScriptedRequest

__all__ = ["ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest"]
