"""Give workers the transcripts and outcomes that they do not have in their caches."""

import asyncio

from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus
from retinue_core.service.commit_reader import CommitReader
from retinue_projection.history import History
from retinue_projection.past import past_of
from retinue_projection.projector import Projector
from retinue_projection.turns import TurnReader
from retinue_proto import codec
from retinue_proto.streams import is_call
from retinue_proto.work import Child, HistoryQuery, Past, TaskHistory


class RecallServer:
    def __init__(
        self,
        bus: Bus,
        tasks: asyncio.TaskGroup,
        projector: Projector,
        history: History,
        reader: CommitReader,
        turns: TurnReader,
    ) -> None:
        self._bus = bus
        self._tasks = tasks
        self._projector = projector
        self._history = history
        self._reader = reader
        self._turns = turns

    async def serve(self) -> None:
        await self._bus.subscribe(self._bus.names.recall, self._accept, queue="projection")

    async def _accept(self, message: Msg) -> None:
        # Bounded by the workers' slots: an attempt has one of these open at most.
        self._tasks.create_task(self._answer(codec.unpack(message.data, HistoryQuery), message.reply))

    async def _answer(self, query: HistoryQuery, reply: str) -> None:
        view = await self._projector.views.find(query.session)
        # A seq of 0 is for an earlier session, whose end the caller does not know. Others write to memory too.
        if not query.seq or not view.seq or query.memory:
            await self._reader.catch_up()
        else:
            await self._reader.until(lambda: view.seq >= query.seq)
        found = await task_history(self._history, self._turns, query) if view.seq else TaskHistory(is_pruned=True)
        await self._bus.publish(reply, codec.pack(found))


async def task_history(history: History, turns: TurnReader, query: HistoryQuery) -> TaskHistory:
    session = query.session
    # In this order, so that there is no step whose children are missing.
    steps = await history.steps(session, query.task) if query.transcript else []
    children = await history.children(session, query.task) if query.transcript else []
    others = await history.tasks(session, query.outcomes_of) if query.outcomes_of else []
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
            )
            for child in children
            if child.call is not None
        ],
        outcomes={task.id: task.outcome for task in (*children, *others) if task.ended and task.outcome},
        board=await history.board(session) if query.board else [],
        memories=await history.memory.search(session, query.memory) if query.memory else [],
        spec=await history.root(session) if query.spec else None,
        past=await past_of(history.threads, turns, session, query.past == "for_model") if query.past else Past(),
    )
