"""The worker's clients of models."""

import asyncio
import os
from collections.abc import Set
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from retinue_proto.catalog import Model, Price
from retinue_proto.conversation import Reply, ToolUse
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.providers import schema_calls
from retinue_worker.llm.providers.window import Window
from retinue_worker.llm.requests import Answer, ModelError, Prompt, key_variable

if TYPE_CHECKING:
    from retinue_worker.llm.providers.endpoint import Endpoint


class Providers:
    """One for each worker. It keeps a client and its connections for each model."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[Model, str], Endpoint] = {}
        self._opening = asyncio.Lock()

    async def prepare(self, model: Model) -> Price | None:
        """Check what can be checked with no request, and give the model's highest price. Raises ModelError."""
        return (await self.endpoint(model)).pricing.highest

    async def ask(self, model: Model, prompt: Prompt, max_tokens: int) -> Answer[Reply]:
        """Send exactly one request. Raises ModelError."""
        endpoint = await self.endpoint(model)
        conversation = Conversation.of(prompt.turns)
        is_text = model.tool_calls == "schema" and bool(prompt.tools or prompt.calls)
        # With no tools on offer, a request may have to declare those of every earlier call.
        known = conversation if prompt.tools else Conversation(conversation)
        window = Window(known, (model, replace(prompt, turns=())))
        prompt = replace(prompt, turns=window.turns)
        if is_text:
            answer = await endpoint.ask(schema_calls.as_text(prompt), window, max_tokens)
            reply = schema_calls.read(answer.reply, prompt)
        else:
            answer = await endpoint.ask(_asking_for_output(prompt), window, max_tokens)
            reply = answer.reply
        return replace(answer, reply=_with_unique_ids(reply, conversation.tally().call_ids))

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    async def endpoint(self, model: Model) -> "Endpoint":
        identity = model, _key_of(model)
        if identity not in self._endpoints:
            async with self._opening:
                if identity not in self._endpoints:
                    self._endpoints[identity] = await asyncio.to_thread(_open, *identity)
        return self._endpoints[identity]


def _open(model: Model, key: str) -> "Endpoint":
    from retinue_worker.llm.providers.endpoint import Endpoint  # This takes seconds, so it runs on a thread.

    return Endpoint(model, key)


def _key_of(model: Model) -> str:
    if (variable := key_variable(model)) is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        fault = "holds characters that no key has" if key else "is not set"
        raise ModelError(
            "model_auth",
            f"The model {model.model} needs an API key, but {variable} {fault}. "
            "Set it to the key in the worker's environment, and restart the worker.",
        )
    return key


def _asking_for_output(prompt: Prompt) -> Prompt:
    if prompt.output_schema is None:
        return prompt
    schema = msgspec.json.encode(prompt.output_schema).decode()
    demand = f"Give your final answer as JSON and nothing else. It must fit this JSON Schema:\n{schema}"
    return replace(prompt, instructions=f"{prompt.instructions}\n\n{demand}".lstrip())


def _with_unique_ids(reply: Reply, earlier: Set[str]) -> Reply:
    """Some servers leave ids out, or number each reply's calls from zero."""
    calls: dict[str, ToolUse] = {}
    number = len(earlier)
    for call in reply.tool_calls:
        while not call.id or call.id in earlier or call.id in calls:
            number += 1
            # Nine letters and digits, the one form that Mistral's chat template accepts.
            call = replace(call, id=f"call{number:05}")
        calls[call.id] = call
    return replace(reply, tool_calls=tuple(calls.values()))
