"""The messages that steer an SDK agent's turn. The SDK never hears of them, so each request has them put back in."""

import functools

from retinue_proto.conversation import UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.libraries.steering import RecordedSteering
from retinue_worker.llm import prompts, threads


class Steering:
    def __init__(self, job: Job, brief: items.Item | None, is_guarded: bool) -> None:
        """`brief` is the brief's item, if earlier turns come before it.

        A job that `is_guarded` by input guardrails takes no steering, since those see only a turn's first message.
        """
        self._brief, self._is_guarded = brief, is_guarded
        self._recorded = RecordedSteering(job)
        self._joined: list[tuple[str | None, list[items.Item]]] = []  # Each with the latest call before it.

    async def replayed(self, job: Job, place: int, input: list[items.Item]) -> list[UserMessage]:
        return await self._add(job, await self._recorded.take(job, place), input)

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
        """The index of the brief's item in the input, or 0 if a filter has taken it out."""
        places = range(len(input) - 1, 0, -1) if self._brief else ()
        return next((at for at in places if input[at] == self._brief), 0)

    async def _add(self, job: Job, messages: list[UserMessage], input: list[items.Item]) -> list[UserMessage]:
        if messages:
            own = input[self.place_of_brief(input) :]
            call = next((item["call_id"] for item in reversed(own) if items.is_result(item)), None)
            self._joined.append((call, await items.of_turns(job, messages)))
        return messages
