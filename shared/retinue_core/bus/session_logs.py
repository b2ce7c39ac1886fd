"""The stream LOGS. Workers publish to it with no acknowledgement, so a record may be lost and never holds work up."""

import contextlib

from nats.js import errors

from retinue_core.bus.readers import follow_log
from retinue_core.bus.stores import Stores
from retinue_proto import codec, subjects
from retinue_proto.base import RetinueError
from retinue_proto.logs import LogRecord

NO_STREAM = 10059


def publish(stores: Stores, record: LogRecord) -> None:
    stores.bus.announce(stores.names.logs(record.session, record.channel), codec.pack(record))


async def read(stores: Stores, session: str, after: int, most: int) -> list[tuple[int, LogRecord]]:
    """Up to `most` of a session's records past the sequence `after`, each with its own sequence."""
    stream, found = stores.names.store(subjects.LOGS), list[tuple[int, LogRecord]]()
    while len(found) < most:
        try:
            message = await stores.jetstream.get_msg(stream, after + 1, stores.names.logs(session, "*"), next=True)
        except errors.NotFoundError as error:
            if error.err_code == NO_STREAM:
                fix = "Raise the NATS account's `max_streams` by one, and restart a service."
                raise RetinueError("invalid", f"No logs are kept, since there is no stream {stream}. {fix}") from None
            break
        found.append((after := message.seq or 0, codec.unpack(message.data or b"", LogRecord)))
    return found


async def forget(stores: Stores, written_before: float) -> None:
    stream, everything = stores.names.store(subjects.LOGS), stores.names.logs("*", "*")
    with contextlib.suppress(errors.NotFoundError):
        if not (await stores.jetstream.stream_info(stream)).state.messages:
            return
        last = 0
        async with contextlib.aclosing(follow_log(stores, subjects.LOGS, everything, 0)) as batches:
            async for batch in batches:
                last = max((each.sequence for each in batch if each.stored_at < written_before), default=last)
                if last != batch[-1].sequence or not batch[-1].behind:
                    break
        await stores.trim(subjects.LOGS, everything, last + 1)
