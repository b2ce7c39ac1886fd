"""The worker's clients of models."""

import asyncio
import contextlib
import importlib
import re
from collections.abc import Awaitable, Callable, Sequence, Set
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from retinue_core.errors.messages import safe_message
from retinue_proto.base import Blob
from retinue_proto.catalog import Model
from retinue_proto.conversation import Reply, ToolResult, Turn
from retinue_proto.providers import PROVIDERS, how_to_install
from retinue_worker.llm import faults
from retinue_worker.llm.conversation import Conversation, is_blank, with_unique_ids
from retinue_worker.llm.providers import schema_calls
from retinue_worker.llm.providers.credentials import Credentials
from retinue_worker.llm.providers.window import Window
from retinue_worker.llm.requests import Answer, Files, ModelError, OnText, Prompt, address_of, kind_of

if TYPE_CHECKING:
    from retinue_worker.llm.providers.endpoint import Endpoint

_LACKS_KEY = re.compile("key|token|credential", re.IGNORECASE)
_ABOUT_FILES = {
    "image": re.compile("image|vision|multi-?modal|content.{0,30}string", re.IGNORECASE),
    "document": re.compile(r"\bfile|pdf|document|content.{0,30}(string|type)|multi-?modal", re.IGNORECASE),
}
_ABOUT_ONE_FILE = re.compile(
    "exceed|too (large|many|big|small)|corrupt|valid (image|pdf)|process|decode", re.IGNORECASE
)

ReadBlob = Callable[[Blob], Awaitable[bytes]]


class Providers:
    """One for each worker. It keeps a client and its connections for each model."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[Model, Credentials], Endpoint] = {}
        self._opening = asyncio.Lock()

    async def ask(
        self, model: Model, prompt: Prompt, max_tokens: int, read: ReadBlob | None = None, on_text: OnText | None = None
    ) -> Answer[Reply]:
        """Send exactly one request. `read` gives the bytes of the turns' files. Raises ModelError."""
        endpoint = await self.endpoint(model)
        conversation = Conversation.of(prompt.turns)
        is_text = model.tool_calls == "schema" and bool(prompt.tools or prompt.calls)
        # With no tools on offer, a request may have to declare those of every earlier call.
        known = conversation if prompt.tools and endpoint.takes_window else Conversation(conversation)
        unread_kinds = endpoint.unread_kinds
        window = Window(known, (model, replace(prompt, turns=()), unread_kinds))
        turns = [_with_notes(turn, unread_kinds) for turn in window.turns] if unread_kinds else window.turns
        prompt = replace(prompt, turns=turns)
        files = await _files_of(turns, read)
        sent = schema_calls.as_text(prompt) if is_text else _asking_for_output(prompt)
        try:
            answer = await endpoint.ask(
                sent, window, files, max_tokens, on_text if model.stream and not is_text else None
            )
        except ModelError as error:
            if error.is_rejection and (refused := _refused_kinds(turns, error.said)):
                endpoint.unread_kinds |= refused
                error.retryable = True
            raise
        reply = schema_calls.read(answer.reply, prompt) if is_text else answer.reply
        if is_blank(reply) and not answer.was_cut_off:
            raise faults.EMPTY.error(address_of(model), usage=answer.usage, counts_in_full=answer.is_estimate)
        return replace(answer, reply=with_unique_ids(reply, conversation.tally().call_ids))

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    async def endpoint(self, model: Model) -> "Endpoint":
        """Opening it checks what can be checked with no request. Raises ModelError."""
        identity = model, Credentials.of(model)
        if identity not in self._endpoints:
            async with self._opening:
                if identity not in self._endpoints:
                    # `openai` uses `httpx` as soon as it is in `sys.modules`, so the thread must not be importing it.
                    with contextlib.suppress(ImportError):
                        importlib.import_module("httpx")
                    self._endpoints[identity] = await asyncio.to_thread(_open, *identity)
        return self._endpoints[identity]


def _open(model: Model, credentials: Credentials) -> "Endpoint":
    from retinue_worker.llm.providers.endpoint import Endpoint  # This takes seconds, so it runs on a thread.

    try:
        return Endpoint(model, credentials)
    except ModelError:
        raise
    except Exception as error:  # Each provider's class has its own ways to say what it lacks.
        said = safe_message(str(error).partition("\n")[0].partition(" To try Pydantic AI")[0], credentials.secrets)
        if isinstance(error, ImportError) and PROVIDERS[model.provider].extra:
            raise ModelError("model_request", how_to_install(model.provider), cause="model") from None
        code = "model_auth" if _LACKS_KEY.search(said) else "model_request"
        fix = "Set what it lacks in the worker's environment, or name it in `api_key_env` or `base_url`."
        raise ModelError(code, f"The model {model.model} cannot be used. {fix} ({said})", cause="model") from None


def _with_notes(turn: Turn, unread_kinds: Set[str]) -> Turn:
    """A tool's file that the model cannot read is named instead. A brief's is sent, and the job fails."""
    if not isinstance(turn, ToolResult) or not turn.files:
        return turn
    unread = [file for file in turn.files if kind_of(file) in unread_kinds]
    notes = (f"[{file.name} is left out: you cannot read {file.media_type}.]" for file in unread)
    return replace(
        turn, content="\n".join((turn.content, *notes)), files=tuple(f for f in turn.files if f not in unread)
    )


def _refused_kinds(turns: Sequence[Turn], said: str) -> set[str]:
    """Those of the tools' files that, by the server's words, the model cannot read at all."""
    sent = {kind_of(file) for turn in turns if isinstance(turn, ToolResult) for file in turn.files}
    return {kind for kind in sent if _ABOUT_FILES[kind].search(said) and not _ABOUT_ONE_FILE.search(said)}


async def _files_of(turns: Sequence[Turn], read: ReadBlob | None) -> Files:
    wanted = {file.file_id: file for turn in turns if not isinstance(turn, Reply) for file in turn.files}
    assert read or not wanted
    return {file_id: await read(file.blob) for file_id, file in wanted.items() if read}


def _asking_for_output(prompt: Prompt) -> Prompt:
    if prompt.output_schema is None:
        return prompt
    schema = msgspec.json.encode(prompt.output_schema).decode()
    demand = f"Give your final answer as JSON and nothing else. It must fit this JSON Schema:\n{schema}"
    return replace(prompt, instructions=f"{prompt.instructions}\n\n{demand}".lstrip())
