"""The root job of a thread's turn: what it takes over from earlier turns, and the messages that steer it."""

import msgspec
from msgspec.structs import replace

from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Agent, Catalog
from retinue_proto.lines import check_next_turn
from retinue_proto.tasks import ROOT_TASK, Handoff, TaskSpec
from retinue_proto.work import HistoryQuery, Past
from retinue_worker.durable.attempt import Attempt, Interrupted
from retinue_worker.durable.journal import Journal

STEERED = "steered"  # The code with which a reservation is refused until `steers` have been read.


class ThreadTurn:
    def __init__(self, attempt: Attempt, catalog: Catalog) -> None:
        self._attempt, self._agents = attempt, catalog.agents
        self._agent = catalog.agents[attempt.grant.spec.name]
        self._past: Past | None = None
        self.declined: tuple[str, ...] = ()  # Those messages wait for turns of their own.

    async def resume(self, journal: Journal) -> Agent | None:
        """The turn's first step. Gives the agent that has the conversation, if that is not the one addressed."""
        attempt = self._attempt
        try:
            past = await self.past(journal)
            check_next_turn(attempt.grant.thread, past.agents, past.turns, self._agent.name)
        except RetinueError as error:
            await attempt.finish(Outcome("failed", error=error.problem))
            raise Interrupted from None
        heir = self.first_speaker(past)
        handoff = None if heir is self._agent else Handoff(heir.name, heir.delegation, is_inherited=True)
        resumes = past.doubts if attempt.grant.thread else None  # A fork of a turn only reads the thread.
        await attempt.commit(replace(attempt.next_step(()), resumes=resumes, handoff=handoff))
        return heir if handoff else None

    async def past(self, journal: Journal) -> Past:
        """The thread's earlier turns. They are the same at each attempt, since they have all ended."""
        if self._past is None:
            id, is_python = self._attempt.id, self._agent.runtime == "python"
            query = HistoryQuery(id.session, id.task, self._attempt.seq, past="whole" if is_python else "for_model")
            self._past = (await self._attempt.history(query)).past
            journal.size += len(msgspec.msgpack.encode(self._past))
        if problem := self._past.problem:
            raise RetinueError(problem.code, problem.message)
        return self._past

    def first_speaker(self, past: Past) -> Agent:
        """The agent that has the conversation.

        An earlier turn's hand-off holds while the definitions still allow it.
        """
        reachable = [self._agent.name]
        for name in reachable:
            reachable += (other for other in self._agents[name].handoffs if other not in reachable)
        return self._agents[past.speaker] if past.speaker in reachable else self._agent

    async def steers(self) -> list[tuple[str, TaskSpec]]:
        """After the refusal `steered`: each session whose message may join, with its root task."""
        found = []
        for session in self._attempt.steers:
            spec = (await self._attempt.history(HistoryQuery(session, ROOT_TASK, 1, spec=True))).spec
            assert spec
            found.append((session, spec))
        return found
