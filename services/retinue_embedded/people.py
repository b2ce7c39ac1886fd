"""What a test's `people` decide."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from retinue_core.project.registry import Registry
from retinue_embedded.project import tool_name
from retinue_proto.api import DecideRequest, OpenRequest
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.tasks import CHOICES

People = Callable[[OpenRequest], Any] | Mapping[Any, Any] | Sequence[Any] | str | bool | None


def by_tool_name(people: People, registry: Registry, catalog: Catalog) -> People:
    """Each key of a dict must be a kind of request, or a tool as in `tools`."""
    if not isinstance(people, Mapping) or _is_decision(people):
        return people
    return {key if key in CHOICES else tool_name(key, registry, catalog, "people"): v for key, v in people.items()}


async def decide(people: People, request: OpenRequest, asked_before: int) -> DecideRequest | None:
    """None leaves the request to its deadline."""
    if callable(people):
        said = people(request)
        said = await said if inspect.isawaitable(said) else said
    elif isinstance(people, Mapping) and not _is_decision(people):
        by_tool = request.kind == "approval" and request.tool in people
        said = people.get(str(request.tool) if by_tool else request.kind)
    elif isinstance(people, Sequence) and not isinstance(people, str):
        if asked_before == len(people):
            raise RetinueError("invalid", f"`people` has run out, and has no decision for {request}. Add one.")
        said = people[asked_before]
    else:
        said = people
    return None if said is None else _request(said, request)


def _is_decision(value: object) -> bool:
    return isinstance(value, Mapping) and "decision" in value


def _request(said: Any, request: OpenRequest) -> DecideRequest:
    if _is_decision(said):
        fields = dict(said)
    elif request.kind == "question" and said != "reject":
        fields = {"decision": "answer", "answer": said}
    else:
        fields = {"decision": ("approve" if said else "reject") if isinstance(said, bool) else said}
    try:
        return msgspec.convert({**fields, "id": request.id, "token": ""}, DecideRequest)
    except msgspec.ValidationError as error:
        choices = ", ".join(CHOICES[request.kind])
        fix = f"Give one of {choices}, or a dict with `decision` and `args`, `answer` or `note`."
        raise RetinueError("invalid", f"`people` gave {said!r} for this {request.kind}: {error}. {fix}") from None
