"""What the compiler needs of a closed session, to retry it or to fork it."""

from msgspec.structs import replace

from retinue_projection import forks
from retinue_projection.history import History
from retinue_projection.lineage import Lineage
from retinue_projection.views import SessionView
from retinue_proto import events as ev
from retinue_proto.doubts import Doubt, format_1_doubt
from retinue_proto.reports import ForkRequest, Origin, SessionSummary


async def for_retry(history: History, family: list[SessionView], summaries: list[SessionSummary]) -> Origin:
    origin, inherited = await _origin(history, family[-1], summaries)
    if origin.root is None:
        return origin
    # A retry starts with its priors' doubts. Any other session ran beside it, as format 1 allowed.
    passed_on = {prior.session for prior in origin.root.priors}
    doubts = [doubt for view in family if view.id not in passed_on for doubt in view.summary.doubts]
    for view in () if inherited else family:
        doubts += [doubt for doubt in await _format_1_doubts(history, view.id) if doubt not in doubts]
    return replace(origin, doubts=tuple(doubts))


async def for_fork(
    history: History, family: list[SessionView], summaries: list[SessionSummary], request: ForkRequest
) -> Origin:
    """A fork gets the whole family's doubts, since a later retry may have made calls that the forked one did not."""
    forked = next(view for view in family if view.id == request.session)
    origin, _ = await _origin(history, forked, summaries)
    if origin.root is None or not forked.is_closed:
        return origin
    forks.check_cut(await Lineage.read(history, forked.id), request.at, request.redo)
    doubts = list(dict.fromkeys(doubt for view in family for doubt in view.summary.doubts))
    for view in family:
        doubts += await _format_1_doubts(history, view.id)
        doubts += await forks.calls_made(history, view.id, request.at if view is forked else None, request.redo)
    return replace(origin, doubts=tuple(doubts))


async def _origin(history: History, view: SessionView, summaries: list[SessionSummary]) -> tuple[Origin, bool]:
    """Gives the origin with its doubts left empty, and whether the session inherited any doubts."""
    match await history.opening(view.id):
        case [ev.SessionStarted(context=context, doubts=inherited), ev.TaskCreated(spec=root), *_]:
            closing = (await history.commits_after(view.id, view.seq - 1, 1))[0].events[-1]
            unread, record = closing.signals if isinstance(closing, ev.SessionClosed) else (), view.summary
            return Origin(summaries, record.catalog, root, context, (), record.line, unread), bool(inherited)
    return Origin(summaries, "", None, b"", ()), False


async def _format_1_doubts(history: History, session: str) -> list[Doubt]:
    tasks = await history.all_tasks(session)
    ran = [task for task in tasks if task.kind == "tool" and not (task.refused or task.reused)]
    failed = [task for task in ran if task.outcome and task.outcome.error and not task.outcome.call_end]
    specs = await history.specs(session, failed)
    doubts = (format_1_doubt(session, specs[task.id], task.outcome) for task in failed if task.outcome)
    return list(filter(None, doubts))
