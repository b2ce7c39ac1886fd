"""A session's tasks, with those of every session whose work it took over."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from retinue_projection.history import History
from retinue_projection.records import TaskRecord
from retinue_proto import events as ev
from retinue_proto.tasks import ROOT_TASK, TaskSpec


class Place(NamedTuple):
    session: str
    task: int


class Work:
    """All the tasks of one session, in order of id. A pruned session has none."""

    def __init__(self, session: str, catalog: str, records: list[TaskRecord], specs: Mapping[int, TaskSpec]) -> None:
        self.session, self.catalog, self.specs = session, catalog, specs
        self.records = {record.id: record for record in records}
        self.children: defaultdict[int, list[TaskRecord]] = defaultdict(list)
        for record in records:
            self.children[record.parent].append(record)

    @classmethod
    async def read(cls, history: History, session: str) -> Self:
        records = await history.all_tasks(session)
        jobs = (each for each in records if each.reused or (each.kind in ("agent", "mission") and not each.refused))
        specs = await history.specs(session, jobs, inputs=False)
        started = (event for event in await history.opening(session) if isinstance(event, ev.SessionStarted))
        return cls(session, next((event.catalog for event in started), ""), records, specs)

    def calls_of(self, task: int) -> dict[int, int]:
        """Its children's ids, by their call numbers."""
        return {child.call: child.id for child in self.children[task] if child.call is not None}

    def priors_of(self, task: int) -> list[Place]:
        return [Place(prior.session, prior.task) for prior in self.specs[task].priors] if task in self.specs else []

    def converses(self, record: TaskRecord) -> bool:
        """Whether a model drives it. Its route does not tell, since that may be a guardrail's."""
        return record.kind == "agent" and record.id in self.specs and not self.specs[record.id].abort_handler

    def stands_in(self, record: TaskRecord) -> bool:
        """Whether the task only carries an outcome over from another session, which has the facts."""
        return record.reused and any(prior.session != self.session for prior in self.priors_of(record.id))


class Lineage:
    def __init__(self, newest_first: list[Work]) -> None:
        self.own = newest_first[0]
        self.sessions = {work.session: work for work in reversed(newest_first)}

    @classmethod
    async def read(cls, history: History, session: str) -> Self:
        sessions, works = [session], list[Work]()
        for each in sessions:
            works.append(await Work.read(history, each))
            sessions += (prior.session for prior in works[-1].priors_of(ROOT_TASK) if prior.session not in sessions)
        return cls(works)

    def find(self, place: Place) -> TaskRecord | None:
        return work.records.get(place.task) if (work := self.sessions.get(place.session)) else None

    def taken_over_by(self, place: Place) -> list[Place]:
        """The tasks whose results it has, though they are not its children."""
        work, record = self.sessions[place.session], self.find(place)
        assert record
        if record.reused:
            return [prior for prior in work.priors_of(record.id) if self.find(prior)]
        return list(self._earlier_turns(work, record.id)) if work.converses(record) else []

    def behind(self) -> set[Place]:
        """The session's own tasks. One that was taken over brings all below it, and what those took over in turn."""
        found: set[Place] = set()
        to_visit = [Place(self.own.session, task) for task in self.own.records]
        while to_visit:
            if (place := to_visit.pop()) not in found:
                found.add(place)
                children = self.sessions[place.session].children[place.task]
                to_visit += (*(Place(place.session, child.id) for child in children), *self.taken_over_by(place))
        return found

    def _earlier_turns(self, work: Work, task: int) -> Iterator[Place]:
        """A model-driven agent goes on from a reply with calls. The calls before that get no task of their own."""
        first = min(work.calls_of(task), default=0)
        while first:
            priors = ((self.sessions[p.session], p.task) for p in work.priors_of(task) if p.session in self.sessions)
            found = (each for each in priors if min(each[0].calls_of(each[1]), default=first) < first)
            if (continued := next(found, None)) is None:
                return
            work, task = continued
            calls = work.calls_of(task)
            yield from (Place(work.session, child) for call, child in calls.items() if call < first)
            first = min(calls)
