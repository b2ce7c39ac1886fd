"""Give workers the transcripts and outcomes that they do not have in their caches."""

import asyncio

from cachetools import LRUCache
from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus
from retinue_core.service.commit_reader import CommitReader
from retinue_projection.forks import Kept, kept_of
from retinue_projection.history import History
from retinue_projection.lineage import Lineage
from retinue_projection.past import past_of
from retinue_projection.projector import Projector
from retinue_projection.records import TaskRecord
from retinue_projection.turns import TurnReader
from retinue_proto import codec
from retinue_proto.events import StepRecorded
from retinue_proto.streams import is_call
from retinue_proto.tasks import Cut
from retinue_proto.work import Child, HistoryQuery, Past, TaskHistory

CACHED_CUTS = 64


class Recall:
    def __init__(self, history: History, turns: TurnReader) -> None:
        self._history = history
        self._turns = turns
        self._cuts: LRUCache[tuple[str, Cut], Kept] = LRUCache(CACHED_CUTS)  # Of closed sessions, which never change.

    async def answer(self, query: HistoryQuery) -> TaskHistory:
        history, session = self._history, query.session
        steps, children = await self._transcript(query) if query.transcript else ([], [])
        others = await history.tasks(session, query.outcomes_of) if query.outcomes_of else []
        specs = await history.specs(session, children) if query.cut else {}
        return TaskHistory(
            steps=len(steps),
            entries=[entry for step in steps for entry in step.entries],
            children=[
                Child(
                    child.call,
                    child.signature,
                    child.id,
                    child.outcome.error if child.refused and child.outcome else None,
                    child.name if is_call(child.kind, child.call) else "",
                    specs[child.id].digest if specs else "",
                )
                for child in children
                if child.call is not None
            ],
            outcomes={task.id: task.outcome for task in (*children, *others) if task.ended and task.outcome},
            board=await history.board(session) if query.board else [],
            memories=await history.memory.search(session, query.memory) if query.memory else [],
            spec=await history.root(session) if query.spec else None,
            past=await self._past(session, query.past == "for_model") if query.past else Past(),
        )

    async def _transcript(self, query: HistoryQuery) -> tuple[list[StepRecorded], list[TaskRecord]]:
        kept = await self._kept(query.session, query.cut) if query.cut else None
        # In this order, so that there is no step whose children are missing.
        steps = await self._history.steps(query.session, query.task, kept.reopened.get(query.task) if kept else None)
        children = await self._history.children(query.session, query.task)
        return steps, kept.of(children) if kept else children

    async def _kept(self, session: str, cut: Cut) -> Kept:
        if (kept := self._cuts.get((session, cut))) is None:
            kept = self._cuts[session, cut] = kept_of(await Lineage.read(self._history, session), cut)
        return kept

    async def _past(self, session: str, for_model: bool) -> Past:
        root = await self._history.root(session)
        return await past_of(self._history.threads, self._turns, (root and root.past_of) or session, for_model)


class RecallServer:
    def __init__(
        self,
        bus: Bus,
        tasks: asyncio.TaskGroup,
        projector: Projector,
        reader: CommitReader,
        recall: Recall,
    ) -> None:
        self._bus = bus
        self._tasks = tasks
        self._projector = projector
        self._reader = reader
        self._recall = recall

    async def serve(self) -> None:
        await self._bus.subscribe(self._bus.names.recall, self._accept, queue="projection")

    async def _accept(self, message: Msg) -> None:
        # Bounded by the workers' slots: an attempt has one of these open at most.
        self._tasks.create_task(self._answer(codec.unpack(message.data, HistoryQuery), message.reply))

    async def _answer(self, query: HistoryQuery, reply: str) -> None:
        view = await self._projector.views.find(query.session)
        # A seq of 0 is for an earlier session, whose end the caller does not know.
        # A search of memory must see the notes of other sessions too.
        if not query.seq or not view.seq or query.memory:
            await self._reader.catch_up()
        else:
            await self._reader.until(lambda: view.seq >= query.seq)
        found = await self._recall.answer(query) if view.seq else TaskHistory(is_pruned=True)
        await self._bus.publish(reply, codec.pack(found))
