"""The messages that steer an SDK agent's turn. The SDK never hears of them, so each request has them put back in."""

import functools
from collections.abc import Iterable

import msgspec

from retinue_proto.conversation import TURN, UserMessage
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.llm import prompts, threads


class Steering:
    def __init__(self, job: Job, brief: items.Item | None, is_guarded: bool) -> None:
        """`brief` is given if earlier turns come before it. Input guardrails see only a turn's first message, so a job
        that `is_guarded` by them takes no other.
        """
        self._brief, self._is_guarded = brief, is_guarded
        earlier = job.journal.earlier.latest_entries() if job.journal.earlier else ()
        # In a retry, the earlier run's replies are taken over, and so are the messages that they answer.
        self._recorded = _by_place(earlier) | _by_place(job.journal.entries.values())
        self._joined: list[tuple[str | None, list[items.Item]]] = []  # Each with the latest call before it.

    async def replayed(self, job: Job, place: int, input: list[items.Item]) -> list[UserMessage]:
        """Those that the record has from that place among the job's own turns."""
        messages: list[UserMessage] = []
        while entry := self._recorded.pop(place + len(messages), None):
            messages.append(msgspec.json.decode(await job.blobs.read(entry.value), type=UserMessage))
        return await self._add(job, messages, input)

    async def new(self, job: Job, input: list[items.Item]) -> list[UserMessage]:
        opening = None if self._is_guarded else functools.partial(prompts.with_files, job)
        return await self._add(job, await threads.steering_messages(job, opening), input)

    def within(self, input: list[items.Item]) -> list[items.Item]:
        steered = list(input) if self._joined else input
        for call, messages in reversed(self._joined):
            after = [at for at, item in enumerate(input, 1) if call and item.get("call_id") == call]
            place = after[-1] if after else self.place_of_brief(input) + 1
            steered[place:place] = messages
        return steered

    def place_of_brief(self, input: list[items.Item]) -> int:
        """0 if a filter has taken it out."""
        places = range(len(input) - 1, 0, -1) if self._brief else ()
        return next((at for at in places if input[at] == self._brief), 0)

    async def _add(self, job: Job, messages: list[UserMessage], input: list[items.Item]) -> list[UserMessage]:
        if messages:
            own = input[self.place_of_brief(input) :]
            call = next((item["call_id"] for item in reversed(own) if items.is_result(item)), None)
            self._joined.append((call, await items.of_turns(job, messages)))
        return messages


def _by_place(entries: Iterable[Entry]) -> dict[int, Entry]:
    turns = (entry for entry in entries if entry.signature == TURN)
    return {place: entry for place, entry in enumerate(turns) if entry.joins}
