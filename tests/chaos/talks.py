"""Users who write to threads and follow the replies. Each message is a session, and says that session's id."""

import asyncio
import contextlib
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from retinue_proto import subjects
from retinue_proto.base import RetinueError

MODEL_AGENT, PYTHON_AGENT = "chatter", "scribe"
POLICIES = "queue", "queue", "steer", "steer", "interrupt", "reject"
MESSAGES = 6
READ_EVERY = 5.0


def ids_in(text):
    return re.findall(r"talk-\d+-\d+", str(text))


@dataclass
class Message:
    id: str
    when_busy: str
    is_published: bool
    pause: float  # Before it is sent.
    follow_after: float
    ending: str | None = None  # `completed`, or the code of its error.
    heard: list = field(default_factory=list)  # The messages that its result names.
    streamed: dict | None = None  # By task and reply.


class Talk:
    def __init__(self, number, seed, retention):
        chance = random.Random(f"{seed}/talks/{number}")
        self.name, self.agent = f"talk-{number}", chance.choice([MODEL_AGENT, MODEL_AGENT, PYTHON_AGENT])
        published = chance.choice([0, 0.5, 1])
        self.messages = [
            Message(
                f"{self.name}-{place}",
                chance.choice(POLICIES),
                chance.random() < published,
                chance.choice([0, 0, 0.3, 1.5]),
                chance.uniform(0, 3),
            )
            for place in range(MESSAGES)
        ]
        # It comes at about the time when a prune may take the thread.
        self.late = Message(f"{self.name}-{MESSAGES}", "queue", False, retention * chance.uniform(0.8, 1.6), 0)
        self.said = None  # Whose messages the thread had, once all but the late one had ended.
        self.problems, self.counts = [], Counter()

    async def run(self, client, publisher, is_load_over):
        async with asyncio.TaskGroup() as tasks:
            for message in self.messages:
                await asyncio.sleep(message.pause)
                if await self._send(message, client, publisher):
                    tasks.create_task(self._follow(message, client))
        whole = await self._read(client)
        self.said = _senders(whole)
        await self._reread(client, whole, is_load_over, self.late.pause)
        await self._send(self.late, client, publisher)
        await self._follow(self.late, client)
        now = await self._read(client)
        own = [each for each in now if each.session == self.late.id]
        if now not in (own, whole + own) or _senders(now) != self.late.heard:
            self.problems.append(f"{self.late.id} heard {self.late.heard}, and its thread has {_senders(now)}")
        self.counts["threads begun anew after a prune"] += now == own
        await self._reread(client, now, is_load_over, float("inf"))

    async def _reread(self, client, whole, is_load_over, seconds):
        until = asyncio.get_running_loop().time() + seconds
        while not is_load_over.is_set() and asyncio.get_running_loop().time() < until:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(is_load_over.wait(), READ_EVERY)
            if (now := await self._read(client)) not in (whole, []):
                self.problems.append(f"{self.name} is neither whole nor gone: {_senders(now)} of {_senders(whole)}")
            elif not now and seconds == float("inf"):
                self.counts["threads seen to be pruned"] += 1
                return

    async def _send(self, message, client, publisher):
        """Whether it has a session."""
        if message.is_published:
            headers = {
                subjects.SESSION_HEADER: message.id,
                subjects.THREAD_HEADER: self.name,
                subjects.WHEN_BUSY_HEADER: message.when_busy,
            }
            subject = publisher.names.delegate(self.agent)
            await publisher.bus.persist(lambda: publisher.append(subject, message.id.encode(), headers))
            return True
        try:
            await client.delegate(
                self.agent, message.id, session=message.id, thread=self.name, when_busy=message.when_busy
            )
        except RetinueError as error:
            message.ending = error.code
        return not message.ending

    async def _follow(self, message, client):
        await asyncio.sleep(message.follow_after)
        texts = defaultdict(str)
        async for event in client.stream(message.id):
            reply = event.task, event.reply
            if event.type == "text":
                if event.offset != len(texts[reply]):
                    self.problems.append(f"the follower of {message.id} was given a wrong offset: {event}")
                texts[reply] += event.text
            elif event.type == "reset":
                del texts[reply]
                self.counts["streamed replies that were reset"] += 1
            elif event.type == "result":
                result = event.result
                message.ending, message.heard = (
                    result.error.code if result.error else result.status,
                    ids_in(result.result),
                )
        message.streamed = dict(texts)

    async def _read(self, client):
        try:
            return (await client.thread(self.name)).messages  # One page holds them all.
        except RetinueError as error:
            if error.code != "unknown_thread":
                raise
            return []

    def check(self, asked, visits, replies_of):
        """By session: the messages in each request that ended with its own, its first visit, and its recorded text."""
        if self.said is None or self.late.ending != "completed":
            return [*self.problems, f"{self.name} is stuck: {[each.ending for each in (*self.messages, self.late)]}"]
        said, problems = self.said, list(self.problems)
        taken = [message for message in self.messages if message.ending != "busy"]
        if sorted(said) != [message.id for message in taken]:
            return [*problems, f"{self.name} lost or repeated a message: it has {said} of {self.messages}"]
        for place, message in enumerate(taken):
            for later in taken[place + 1 :]:
                # A published message is stored in INTAKE, which a later one of the verb does not go through.
                may_pass = (message.is_published and not later.is_published) or (
                    later.when_busy == "steer" and message.when_busy in ("queue", "reject")
                )
                if said.index(later.id) < said.index(message.id) and not may_pass:
                    problems.append(f"{later.id} overtook {message.id}: {said}")
        for message in (*self.messages, self.late):
            self.counts[f"messages: {message.when_busy}, {message.ending}"] += 1
            problems += self._check_message(message, asked[message.id], replies_of(message.id))
        completed = {message.id for message in taken if message.ending == "completed"}
        times = [time for each in said if each in completed for time in visits.get(each, ())]
        if times != sorted(times):
            problems.append(f"turns of {self.name} overlapped")
        return problems

    def _check_message(self, message, requests, recorded):
        said = self.late.heard if message is self.late else self.said
        may_be_cut = any(each.when_busy == "interrupt" and each is not message for each in self.messages)
        endings = ["completed", *["aborted"] * may_be_cut, *["busy"] * (message.when_busy == "reject")]
        if message.ending not in endings:
            yield f"{message.id} ({message.when_busy}) ended as {message.ending}"
        for heard in [*requests, *[message.heard] * (message.ending == "completed")]:
            if message.id not in heard or heard != said[: len(heard)]:
                yield f"{message.id} was answered from {heard}, and its thread has {said}"
        if message.streamed is not None and message.streamed != recorded:
            yield f"the follower of {message.id} has {message.streamed}, and the record has {recorded}"
        self.counts["streamed replies compared"] += len(recorded)


def _senders(messages):
    return [session for each in messages if each.role == "user" for session in ids_in(each.content)]
