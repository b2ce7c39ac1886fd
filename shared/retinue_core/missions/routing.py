"""Pick a router's route."""

from collections.abc import Mapping
from typing import Any

from retinue_core.missions.templates import SKIPPED
from retinue_core.schemas.validation import schema_problems
from retinue_proto.missions import MissionNode, Route, RouterExecutor

SUBJECTS = ("input", "steps", "traits")


def choose_route(node: MissionNode, input: Any, results: Mapping[str, Any]) -> Route | None:
    """The first route whose `when` fits, or None to go on with the next node."""
    assert isinstance(node.executor, RouterExecutor)
    personality = node.policies.personality
    seen = {
        "input": input,
        "steps": {id: result for id, result in results.items() if result is not SKIPPED},
        "traits": personality.traits if personality and personality.trait_routing else {},
    }
    return next((route for route in node.executor.routes if not schema_problems(route.when, seen)), None)
