"""Export the trail: who was asked what, and who decided what and when."""

from msgspec.structs import asdict, replace

from retinue_approvals.checks import may_decide
from retinue_approvals.inbox import InboxStore, TrailEntry
from retinue_approvals.replies import json_of
from retinue_core.bounds.pages import fitting
from retinue_core.bus.blobs import BlobStore
from retinue_core.formats.fields import read_cursor, rfc3339
from retinue_core.service.room import make_room
from retinue_proto import api, limits
from retinue_proto.catalog import Catalog


async def audit_page(
    inbox: InboxStore, blobs: BlobStore, catalog: Catalog, person: str, asked: api.AuditRequest
) -> api.AuditPage:
    """A page costs a bounded read, so it may be empty and still have a cursor."""
    since = asked.since.timestamp() if asked.since else 0.0
    await make_room()
    entries = await inbox.entries_after(read_cursor(asked.after) or 0, limits.AUDIT_PAGE, asked.session, since)
    cursor = str(entries[-1].position) if len(entries) == limits.AUDIT_PAGE else None
    allowed = [entry for entry in entries if may_decide(catalog, person, entry.request)]
    page = allowed[: fitting(entry.request.size for entry in allowed)]
    if len(page) < len(allowed):
        cursor = str(page[-1].position)
    await make_room(sum(entry.request.size for entry in page))
    return api.AuditPage([await _show(entry, blobs) for entry in page], cursor)


async def _show(entry: TrailEntry, blobs: BlobStore) -> api.AuditEntry:
    opening = entry.request.opening
    shown = api.AuditEntry(
        position=str(entry.position),
        at=rfc3339(entry.at),
        event=entry.closure or ("opened" if entry.event == "opened" else "escalated"),
        **asdict(entry.facts),
        args=await json_of(opening.args, blobs),
        question=await blobs.text(opening.question),
        passed_by=opening.passed_by,
        passed_to=entry.passed_to,
    )
    if (decision := entry.decision) is None:
        return shown
    return replace(
        shown,
        decision=decision.choice,
        by=decision.by,
        edited_args=await json_of(decision.args, blobs),
        grant=decision.grant,
        answer=await json_of(decision.answer, blobs),
        note=decision.note,
    )
