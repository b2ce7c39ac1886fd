"""A request and its decision, as the API gives them."""

import msgspec
from msgspec.structs import asdict

from retinue_approvals.checks import limit_of
from retinue_approvals.inbox import InboxItem
from retinue_core.bus.blobs import BlobStore
from retinue_core.bus.clock import broker_clock
from retinue_core.catalog.catalogs import PinnedCatalogs
from retinue_core.formats.fields import rfc3339
from retinue_proto import api
from retinue_proto.base import RetinueError, Value
from retinue_proto.catalog import Tool
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Decision


async def json_of(value: Value | None, blobs: BlobStore) -> msgspec.Raw | None:
    return None if value is None else msgspec.Raw(await blobs.read(value))


async def shown(request: InboxItem, blobs: BlobStore) -> api.OpenRequest:
    step = next(iter(request.ladder[request.climbed :]), None)
    return api.OpenRequest(
        **asdict(request.facts_after(request.climbed)),
        opened=rfc3339(request.opened_at),
        args=await json_of(request.opening.args, blobs),
        question=await blobs.text(request.opening.question),
        next_escalation=api.NextEscalation(rfc3339(request.opened_at + step.at), step.to) if step else None,
        name=request.name,
        passed_by=request.opening.passed_by,
    )


async def recorded(request: InboxItem, decision: Decision, blobs: BlobStore) -> api.RecordedDecision:
    assert request.closing and request.closed_at
    successor = request.closing.successor
    return api.RecordedDecision(
        request.id,
        decision.choice,
        decision.by,
        rfc3339(request.closed_at),
        msgspec.to_builtins(decision.grant) if decision.grant else await json_of(decision.args, blobs),
        await json_of(decision.answer, blobs),
        decision.note,
        decision.passed_to,
        request_id(request.session, successor) if successor else None,
    )


async def details(request: InboxItem, catalogs: PinnedCatalogs, reader: str, may_decide: bool) -> api.RequestDetails:
    opening, closing, blobs = request.opening, request.closing, catalogs.blobs
    is_open, tool = request.is_alive(broker_clock.now()), await _tool_of(request, catalogs)
    return api.RequestDetails(
        request=await shown(request, blobs),
        status="open" if is_open else closing.closure if closing else "expired",
        closed=None if is_open else rfc3339(request.closed_at or opening.deadline),
        decision=await recorded(request, closing.decision, blobs) if closing and closing.decision else None,
        reader=reader,
        may_decide=may_decide,
        description=tool.description if tool else None,
        parameters=tool.parameters if tool else None,
        asked_args=await json_of(opening.asked_args, blobs),
        passed_note=opening.passed_note,
        limit=api.ReachedLimit(limit_of(request), request.cap) if opening.kind == "budget" else None,
    )


async def _tool_of(request: InboxItem, catalogs: PinnedCatalogs) -> Tool | None:
    if not request.opening.tool:
        return None
    try:
        return (await catalogs.pinned(request.opening.catalog)).tools.get(request.opening.tool)
    except RetinueError:
        if request.closing:  # The trail outlasts the definitions of a session that was pruned.
            return None
        raise
