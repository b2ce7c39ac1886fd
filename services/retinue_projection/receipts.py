"""Gather what lies behind a session's result, with the work that it took over from earlier sessions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from retinue_core.formats.fields import rfc3339
from retinue_projection.views import TaskRecord
from retinue_proto.base import NO_USAGE, Usage
from retinue_proto.reports import BestOfScores, CitedRevision, SettledRequest
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Citation, Prior, TaskSpec


def needs_spec(record: TaskRecord) -> bool:
    return record.reused or (record.kind in ("agent", "mission") and not record.refused)


class Work:
    """All the tasks of one session, in order of id."""

    def __init__(self, session: str, records: list[TaskRecord], specs: Mapping[int, TaskSpec]) -> None:
        self.session = session
        self.records = {record.id: record for record in records}
        self.specs = {record.id: specs[record.id] for record in records if needs_spec(record) and record.id in specs}
        self.children: defaultdict[int, list[TaskRecord]] = defaultdict(list)
        for record in records:
            self.children[record.parent].append(record)

    def calls_of(self, task: int) -> dict[int, int]:
        """Its children's ids, by their call numbers."""
        return {child.call: child.id for child in self.children[task] if child.call is not None}

    def priors_of(self, task: int) -> tuple[Prior, ...]:
        return self.specs[task].priors if task in self.specs else ()

    def converses(self, record: TaskRecord) -> bool:
        """Whether a model drives it. Its route does not tell, since that may be a guardrail's."""
        return record.kind == "agent" and record.id in self.specs and not self.specs[record.id].abort_handler

    def stands_in(self, record: TaskRecord) -> bool:
        """Whether the task only carries an outcome over from another session, which has the facts."""
        return record.reused and any(prior.session != self.session for prior in self.priors_of(record.id))


def gather(own: Work, earlier: list[Work]) -> tuple[list[CitedRevision], list[SettledRequest], list[BestOfScores]]:
    """`earlier` are the sessions that `own` retries, oldest first."""
    sessions = {work.session: work for work in (*earlier, own)}
    behind = _tasks_behind(own, sessions)
    evidence: list[CitedRevision] = []
    decisions: list[SettledRequest] = []
    best_of: list[BestOfScores] = []
    for session, work in sessions.items():
        records = [r for r in work.records.values() if Prior(session, r.id) in behind and not work.stands_in(r)]
        reused = work is not own
        evidence += _cited_revisions(work, records, reused)
        decisions += _settled_requests(session, records, reused)
        contests = ((r, r.outcome.scores) for r in records if r.outcome and r.outcome.scores)
        best_of += (BestOfScores(r.id, r.name, scores, session, reused) for r, scores in contests)
    return evidence, decisions, best_of


def _tasks_behind(own: Work, sessions: Mapping[str, Work]) -> set[Prior]:
    """A task that was taken over brings all below it, and whatever those had taken over in their turn."""
    found: set[Prior] = set()
    to_visit = [Prior(own.session, task) for task in own.records]
    while to_visit:
        place = to_visit.pop()
        work = sessions.get(place.session)
        if place in found or work is None or (record := work.records.get(place.task)) is None:
            continue
        found.add(place)
        to_visit += (Prior(work.session, child.id) for child in work.children[record.id])
        if record.reused:
            to_visit += work.priors_of(record.id)
        elif work.converses(record):
            to_visit += _earlier_turns(work, record.id, sessions)
    return found


def _earlier_turns(work: Work, task: int, sessions: Mapping[str, Work]) -> Iterator[Prior]:
    """A model-driven agent goes on from its last reply with calls. The calls before that get no task of their own."""
    first = min(work.calls_of(task), default=0)
    while first:
        priors = ((sessions[p.session], p.task) for p in work.priors_of(task) if p.session in sessions)
        if (continued := next((prior for prior in priors if prior[0].calls_of(prior[1])), None)) is None:
            return
        work, task = continued
        calls = work.calls_of(task)
        yield from (Prior(work.session, child) for call, child in calls.items() if call < first)
        first = min(first, *calls)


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
