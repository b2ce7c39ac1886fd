"""Close the intake subjects while the store is short of room.

JetStream acknowledges those requests itself, so INTAKE is made to stop listening and the compiler answers in its
place. Lowering the stream's limits would not do: that deletes requests that were already accepted.
"""

import contextlib
import logging

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import StreamInfo

from retinue_compiler import metrics
from retinue_core.bus.admission import Admission
from retinue_core.bus.connection import INSUFFICIENT_RESOURCES, TRANSIENT
from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_proto import limits, subjects

QUIET_PERIODS = 5  # Between looks, while no request comes.

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, stores: Stores, admission: Admission) -> None:
        self._stores = stores
        self._admission = admission
        self._open_subjects = [stores.names.delegate("*"), stores.names.mission("*")]
        self._standing_in: list[Subscription] = []
        self._refusal = ""
        self._was_accepting = True

    async def run(self) -> None:
        while True:
            pressure = await self._admission.look()
            metrics.show_pressure(pressure)
            if (is_accepting := pressure.refusal is None) != self._was_accepting:
                log.warning("%s", pressure.refusal or "New requests are accepted again.")
                self._was_accepting = is_accepting
            with contextlib.suppress(*TRANSIENT):
                await (self._close(pressure.refusal or "") if pressure.is_short_of_space else self._open())
            for _ in range(QUIET_PERIODS):
                await next_tick(limits.ADMISSION_PERIOD)
                if pressure.refusal or self._admission.was_asked:
                    break

    async def _close(self, refusal: str) -> None:
        """In this order, and the reverse to open, so that no request is both stored and refused."""
        self._refusal, bus = refusal, self._stores.bus
        await self._listen_on([bus.names.closed_intake])
        if not self._standing_in:
            self._standing_in = [await bus.subscribe(each, self._refuse, "gate") for each in self._open_subjects]

    async def _open(self) -> None:
        while self._standing_in:
            await self._stores.bus.unsubscribe(self._standing_in.pop())
        await self._listen_on(self._open_subjects)

    async def _listen_on(self, wanted: list[str]) -> None:
        info = await self._intake()
        metrics.QUEUED.set(info.state.messages)
        if info.config.subjects != wanted:
            await self._stores.jetstream.update_stream(info.config.evolve(subjects=wanted))

    async def _refuse(self, message: Msg) -> None:
        """In the form of JetStream's own refusals, which every NATS client raises as an error."""
        bus = self._stores.bus
        # Another replica may have opened INTAKE, which has then answered.
        if (await self._intake()).config.subjects == self._open_subjects:
            return
        metrics.REQUESTS[message.subject.split(".")[1], "refused"].inc()
        if bus.names.may_reply_to(message.reply):
            error = {"code": 503, "err_code": INSUFFICIENT_RESOURCES, "description": self._refusal}
            await bus.publish(message.reply, msgspec.json.encode({"error": error, "stream": "", "seq": 0}))

    async def _intake(self) -> StreamInfo:
        return await self._stores.jetstream.stream_info(self._stores.names.store(subjects.INTAKE))
