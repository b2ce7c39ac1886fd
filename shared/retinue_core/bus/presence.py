"""Ask the broker whether a process is still connected. It knows at once when one ends."""

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from retinue_core.bus.connection import TRANSIENT, Bus, NoResponders

ANSWER_SECONDS = 0.25


async def be_present(bus: Bus, name: str) -> Subscription:
    async def answer(question: Msg) -> None:
        if bus.names.may_reply_to(question.reply):
            await bus.publish(question.reply, b"")

    return await bus.subscribe(bus.names.presence(name), answer)


async def is_absent(bus: Bus, name: str) -> bool:
    """Silence proves nothing. Only the broker's word that nobody listens does."""
    try:
        await bus.request(bus.names.presence(name), b"", timeout=ANSWER_SECONDS)
    except TRANSIENT as error:
        return isinstance(error, NoResponders)
    return False
