"""The worker's way to its models, and the most that a request can spend on input."""

import asyncio
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from retinue_proto.catalog import Model, Price
from retinue_worker.models import schema_calls
from retinue_worker.models.conversation import Answer, ModelError, Prompt, Reply, ToolOffer, Turn
from retinue_worker.models.keys import key_variable

if TYPE_CHECKING:
    from retinue_worker.models.endpoint import Endpoint

# In tokens: what providers and chat templates put around our text.
_REQUEST_FRAMING = 256
_ITEM_FRAMING = 48
# The lesson on tool calls that comes with any tool.
_TEMPLATE_LESSON = 256  # Of a chat template, or of `schema_calls`.
_CLAUDE_LESSON = 804  # The largest in Anthropic's price list.
_FIXED_BYTES_A_TOKEN = 3
_RESPACED = 2  # A server that parses JSON and prints it again adds at most a token of white space to each byte.


class Providers:
    """One for each worker. It keeps a client and its connections for each model."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[Model, str], Endpoint] = {}
        self._opening = asyncio.Lock()

    async def prepare(self, model: Model) -> Price | None:
        """Check what can be checked with no request, and give the model's highest price. Raises ModelError."""
        return (await self._endpoint(model)).pricing.highest

    async def ask(self, model: Model, prompt: Prompt, max_tokens: int) -> Answer:
        """Send exactly one request. Raises ModelError."""
        endpoint = await self._endpoint(model)
        if model.tool_calls == "schema" and (prompt.tools or prompt.calls):
            answer = await endpoint.ask(schema_calls.as_text(prompt), max_tokens)
            reply = schema_calls.read(answer.reply, prompt)
        else:
            answer = await endpoint.ask(_asking_for_output(prompt), max_tokens)
            reply = answer.reply
        return msgspec.structs.replace(answer, reply=_with_unique_ids(reply, prompt))

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    async def _endpoint(self, model: Model) -> "Endpoint":
        identity = model, _key_of(model)
        if identity not in self._endpoints:
            async with self._opening:
                if identity not in self._endpoints:
                    self._endpoints[identity] = await asyncio.to_thread(_open, *identity)
        return self._endpoints[identity]


def bound_of_turns(turns: Iterable[Turn]) -> int:
    """The most input tokens that these turns add to a request to any model: a token is at least a byte."""
    bound = 0
    for turn in turns:
        bound += _size(turn) + _ITEM_FRAMING
        if isinstance(turn, Reply):
            bound += sum(_size(call) * (_RESPACED - 1) + _ITEM_FRAMING for call in turn.tool_calls)
    return bound


def bound_of_prompt(prompt: Prompt, model: Model | None = None) -> int:
    """The most input tokens that this prompt comes to. With no model: for any, and either way of calling tools."""
    bound = _REQUEST_FRAMING + _size(prompt.instructions) + bound_of_turns(prompt.turns)
    if prompt.tools or prompt.calls:
        # A compatible server may be a gateway to Claude.
        may_be_claude = model is None or model.provider == "anthropic" or "claude" in model.model.lower()
        bound += _CLAUDE_LESSON if may_be_claude else _TEMPLATE_LESSON
    # A schema can go twice: in the instructions, and as the response format.
    if prompt.output_schema is not None:
        bound += (_RESPACED + 1) * _size(prompt.output_schema) + 3 * _ITEM_FRAMING
    goes_twice = model is None or model.tool_calls == "schema"
    return bound + sum(_bound_of_tool(tool, goes_twice) for tool in prompt.tools)


def _bound_of_tool(tool: ToolOffer, goes_twice: bool) -> int:
    users_bytes = _size(ToolOffer(tool.name, tool.description, tool.parameters)) - tool.fixed_bytes
    fixed = math.ceil(tool.fixed_bytes / _FIXED_BYTES_A_TOKEN)
    once = _RESPACED * users_bytes + fixed + _ITEM_FRAMING
    return once + users_bytes + fixed + _ITEM_FRAMING if goes_twice else once


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))


def _open(model: Model, key: str) -> "Endpoint":
    from retinue_worker.models.endpoint import Endpoint  # This takes seconds, so it runs on a thread.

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
    return msgspec.structs.replace(prompt, instructions=f"{prompt.instructions}\n\n{demand}".lstrip())


def _with_unique_ids(reply: Reply, prompt: Prompt) -> Reply:
    """Some servers leave ids out, or number each reply's calls from zero."""
    if not reply.tool_calls:
        return reply
    taken = {call.id for call in prompt.calls}
    calls, number = [], len(taken)
    for call in reply.tool_calls:
        while not call.id or call.id in taken:
            number += 1
            # Nine letters and digits, the one form that Mistral's chat template accepts.
            call = msgspec.structs.replace(call, id=f"call{number:05}")
        taken.add(call.id)
        calls.append(call)
    return msgspec.structs.replace(reply, tool_calls=tuple(calls))
