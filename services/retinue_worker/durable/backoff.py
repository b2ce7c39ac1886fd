"""Wait before another try. The wait is a timer, so it holds no worker and outlasts any crash."""

from typing import NoReturn

from retinue_proto.base import Message
from retinue_proto.doubts import BACK_OFF
from retinue_proto.tasks import RETRY_TIMER, TaskSpec, Wait
from retinue_worker.durable import children
from retinue_worker.durable.attempt import Interrupted
from retinue_worker.durable.job import Job, Progress


class Failures(Message, frozen=True):
    """The checkpoint of a task that starts over, and so keeps nothing but the count."""

    failures: int = 0


async def retry_timer(seconds: float, cause: str) -> TaskSpec:
    return await children.timer(seconds, f"{RETRY_TIMER} {cause}")


async def back_off(job: Job, seconds: float, cause: str, progress: Progress) -> NoReturn:
    """`progress` must count the failure."""
    timer = await retry_timer(seconds, cause)
    await job.commit(progress, phase=BACK_OFF, spawns=(timer,), wait=Wait(on_spawned=(0,)))
    raise Interrupted
