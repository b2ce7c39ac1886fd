"""Gather what lies behind a session's result."""

from collections import defaultdict
from collections.abc import Mapping

from retinue_core.formats.fields import rfc3339
from retinue_projection.views import TaskRecord
from retinue_proto.base import NO_USAGE, Usage
from retinue_proto.reports import BestOfScores, CitedRevision, SettledRequest
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Citation, TaskSpec


def cited_revisions(specs: Mapping[int, TaskSpec]) -> list[CitedRevision]:
    citers: defaultdict[Citation, list[int]] = defaultdict(list)
    for task, spec in sorted(specs.items()):
        for citation in spec.evidence:
            if citation.revision:
                citers[citation].append(task)
    return [CitedRevision(cited.source_id, cited.revision, cited.text.digest, tasks) for cited, tasks in citers.items()]


def settled_requests(session: str, records: list[TaskRecord]) -> list[SettledRequest]:
    settled = []
    for record in records:
        if record.closing and record.ended:
            decision = record.closing.decision
            settled.append(
                SettledRequest(
                    id=request_id(session, record.id),
                    kind=record.kind,  # type: ignore[arg-type]
                    name=record.name,
                    closure=record.closing.closure,
                    at=rfc3339(record.ended),
                    decision=decision.choice if decision else None,
                    by=decision.by if decision else None,
                    edited=bool(decision and decision.args),
                    note=decision.note if decision else None,
                )
            )
    return settled


def best_of_scores(records: list[TaskRecord]) -> list[BestOfScores]:
    return [BestOfScores(r.id, r.name, r.outcome.scores) for r in records if r.outcome and r.outcome.scores]


def spend_by_name(records: list[TaskRecord]) -> dict[str, Usage]:
    """`records` are all of a session's, in order of id, so each comes after its parent."""
    payers: dict[int, str] = {}
    spend: dict[str, Usage] = {}
    for record in records:
        payer = payers[record.id] = record.name if record.kind in ("agent", "mission") else payers[record.parent]
        if record.spent != NO_USAGE:
            spend[payer] = spend.get(payer, NO_USAGE) + record.spent
    return spend
