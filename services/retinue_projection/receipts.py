"""Gather what lies behind a session's result, with the work that it took over from earlier sessions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from retinue_core.formats.fields import rfc3339
from retinue_projection.lineage import Lineage, Place, Work
from retinue_projection.records import TaskRecord
from retinue_proto.base import NO_USAGE, Usage
from retinue_proto.reports import BestOfScores, CitedRevision, ReusedWork, SettledRequest
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Citation


def gather(lineage: Lineage) -> tuple[list[CitedRevision], list[SettledRequest], list[BestOfScores], list[ReusedWork]]:
    behind, continued = lineage.behind(), _continued(lineage)
    evidence: list[CitedRevision] = []
    decisions: list[SettledRequest] = []
    best_of: list[BestOfScores] = []
    taken_over: list[ReusedWork] = []
    for session, work in lineage.sessions.items():
        records = [r for r in work.records.values() if Place(session, r.id) in behind and not work.stands_in(r)]
        reused = work is not lineage.own
        evidence += _cited_revisions(work, records, reused)
        decisions += _settled_requests(session, records, reused)
        contests = ((r, r.outcome.scores) for r in records if r.outcome and r.outcome.scores)
        best_of += (BestOfScores(r.id, r.name, scores, session, reused) for r, scores in contests)
        if reused:
            whole = {r.id for r in records if Place(session, r.parent) not in behind}
            listed = (r for r in work.records.values() if r.id in whole or Place(session, r.id) in continued)
            taken_over += (ReusedWork(session, r.id, r.kind, r.name, work.catalog, r.id in whole) for r in listed)
    return evidence, decisions, best_of, taken_over


def _continued(lineage: Lineage) -> set[Place]:
    """The earlier counterparts of the session's own jobs."""
    own = lineage.own
    return {prior for task in own.specs if not own.records[task].reused for prior in own.priors_of(task)}


def _cited_revisions(work: Work, records: list[TaskRecord], reused: bool) -> list[CitedRevision]:
    citers: defaultdict[Citation, list[int]] = defaultdict(list)
    for record in records:
        for citation in work.specs[record.id].evidence if record.id in work.specs else ():
            if citation.revision:
                citers[citation].append(record.id)
    return [
        CitedRevision(cited.source_id, cited.revision, cited.text.digest, tasks, work.session, reused)
        for cited, tasks in citers.items()
    ]


def _settled_requests(session: str, records: list[TaskRecord], reused: bool) -> Iterator[SettledRequest]:
    for record in records:
        if record.closing and record.ended:
            decision = record.closing.decision
            yield SettledRequest(
                id=request_id(session, record.id),
                kind=record.kind,  # type: ignore[arg-type]
                name=record.name,
                closure=record.closing.closure,
                at=rfc3339(record.ended),
                decision=decision.choice if decision else None,
                by=decision.by if decision else None,
                edited=bool(decision and decision.args),
                note=decision.note if decision else None,
                passed_to=decision.passed_to if decision else None,
                session=session,
                reused=reused,
            )


def spend_by_name(records: Iterable[TaskRecord]) -> dict[str, Usage]:
    """`records` are all of a session's, in order of id, so each comes after its parent."""
    payers: dict[int, str] = {}
    spend: dict[str, Usage] = {}
    for record in records:
        payer = payers[record.id] = record.name if record.kind in ("agent", "mission") else payers[record.parent]
        if record.spent != NO_USAGE:
            spend[payer] = spend.get(payer, NO_USAGE) + record.spent
    return spend
