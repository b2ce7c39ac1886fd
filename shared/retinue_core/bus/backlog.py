"""How far the schedulers are behind COMMANDS, as any service can see it."""

import contextlib

from nats.js.errors import NotFoundError

from retinue_core.bus.stores import Stores
from retinue_proto import subjects
from retinue_proto.events import Append


async def consumed_by(stores: Stores, partition: int) -> int:
    """The COMMANDS sequence up to which a partition's commands are committed."""
    with contextlib.suppress(NotFoundError):
        stream = stores.names.store(subjects.COMMITS)
        last = await stores.jetstream.get_last_msg(stream, stores.names.commits(partition))
        return (await stores.unpack(last.data or b"", Append)).consumed
    return 0


async def oldest_waiting(stores: Stores) -> int | None:
    """The sequence of the first command that is not yet committed."""
    waiting = [
        await stores.first_on(subjects.COMMANDS, stores.names.commands(number), await consumed_by(stores, number))
        for number in range(stores.partitions)
    ]
    return min(filter(None, waiting), default=None)


async def command_backlog(stores: Stores, exact_from: int = 0) -> int:
    """How many messages COMMANDS has taken since the oldest that is not yet committed.

    To spare the broker, the answer is 0 without a search while COMMANDS holds fewer than `exact_from` messages in all.
    """
    state = (await stores.jetstream.stream_info(stores.names.store(subjects.COMMANDS))).state
    oldest = await oldest_waiting(stores) if state.messages >= exact_from else None
    return max(0, state.last_seq + 1 - oldest) if oldest else 0
