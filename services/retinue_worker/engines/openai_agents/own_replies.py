"""Read the replies and errors of an SDK agent's own model as those of a model of retinue.yaml are read."""

import copy
from typing import Any

import agents as sdk
import openai
from agents.models._response_terminal import response_terminal_failure_error
from agents.models._retry_runtime import get_error_header, get_retry_after, get_status_code, iter_error_chain
from agents.models.reasoning_content_replay import (
    ReasoningContentReplayContext,
    default_should_replay_reasoning_content,
)
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from retinue_proto.base import NO_USAGE, Usage
from retinue_worker.libraries.own_model import without_key
from retinue_worker.llm import completions, faults
from retinue_worker.llm.chunks import ChatAssembly
from retinue_worker.llm.complaints import Complaint
from retinue_worker.llm.requests import ModelError, OnText
from retinue_worker.llm.streams import Assembly, ResponsesAssembly

_NOT_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")  # As both versions of httpx name them.


class Reader:
    """Checks the raw reply to one request, since the SDK drops why a reply ended and takes any shape on trust.

    Send the request to `model`. That is a copy which reports here, unless the model's class is the user's own: such a
    model may keep state, and is left as it is.
    """

    def __init__(self, model: Any, on_text: OnText | None) -> None:
        self.model: sdk.Model = model
        self.assembly: Assembly | None = None  # If the request is for a stream.
        self.finish_reason = "stop"
        self.is_chat = type(model) is sdk.OpenAIChatCompletionsModel
        if self.is_chat or type(model) is sdk.OpenAIResponsesModel:
            self.model = looking = copy.copy(model)
            self._fetch, looking._fetch_response = looking._fetch_response, self._read
            if on_text and isinstance(model._client, openai.AsyncOpenAI):
                self.assembly = (ChatAssembly if self.is_chat else ResponsesAssembly)(on_text)
            if self.is_chat and model.should_replay_reasoning_content is None:
                looking.should_replay_reasoning_content = _is_its_own

    async def _read(self, *args: Any, **options: Any) -> Any:
        fetched = await self._fetch(*args, **options | {"stream": bool(self.assembly)})
        if self.assembly and not isinstance(fetched, ChatCompletion):
            fetched = completions.parse(await _whole(fetched[1] if self.is_chat else fetched, self.assembly))
        if not self.is_chat:
            response = Response.construct(**fetched) if self.assembly else fetched
            if error := getattr(response, "error", None):
                raise completions.ErrorInReply(_plain(error), bool(response.output))
            if self.assembly and response.status in ("failed", "incomplete"):  # As the SDK does with a whole one.
                raise response_terminal_failure_error(f"response.{response.status}", response)
            return response
        reply = completions.tidy(_plain(fetched))
        self.finish_reason = reply["choices"][0]["finish_reason"]
        return ChatCompletion.construct(**reply)


async def _whole(stream: Any, assembly: Assembly) -> bytes:
    """The client's own stream would find nothing in a whole reply, so its body is read in its place."""
    try:
        if type(inner := getattr(stream, "_source", stream)) is openai.AsyncStream:
            return await assembly.read(inner.response.aiter_bytes())
        async for event in stream:  # Something has wrapped it, as tracing libraries do, and expects it to be read.
            assembly.add(_plain(event))
        assembly.end()
        return assembly.whole()
    finally:
        if close := getattr(stream, "aclose", None) or getattr(stream, "close", None):
            await close()


def failure_of(error: Exception, model: object, name: str, usage: Usage | None, timeout: float | None) -> ModelError:
    """`usage` is what the provider reported, if it did."""
    said, window = str(error).partition("\n")[0] or type(error).__name__, None
    if isinstance(error, completions.ErrorInReply):
        complaint = Complaint.read(error.body)
        said, window = complaint.words, complaint.window
        fault, may_have_run = complaint.judged(True, error.has_output)
    elif status := get_status_code(error):
        complaint = Complaint.read(getattr(error, "body", None) or said, status)
        said, window = complaint.words, complaint.window
        fault, may_have_run = complaint.judged(status < 300, False)
    elif isinstance(error, sdk.UserError):
        fault, may_have_run = faults.REJECTED, False
    elif isinstance(error, sdk.ModelBehaviorError) and "content_filter" in said:  # The SDK keeps it only as text.
        fault, may_have_run = faults.DECLINED, True
    elif any(type(cause).__name__ in _NOT_CONNECTED for cause in iter_error_chain(error)):
        fault, may_have_run = faults.UNREACHABLE, False
    elif isinstance(error, TimeoutError) and timeout:
        fault, may_have_run = faults.timed_out(timeout), True
    else:
        is_cut = isinstance(error, openai.APIConnectionError) and not isinstance(error, openai.APITimeoutError)
        fault, may_have_run = faults.UNREACHABLE if is_cut else faults.GARBLED, True
    said = without_key(said, getattr(model, "_client", model))
    advice = get_retry_after(error), get_error_header(error, "x-should-retry")
    return fault.error(name, said, usage or NO_USAGE, *advice, window, may_have_run and usage is None)


def _is_its_own(context: ReasoningContentReplayContext) -> bool:
    """By default the SDK gives only DeepSeek's models their reasoning back, and other servers insist on it too."""
    return context.reasoning.origin_model == context.model or default_should_replay_reasoning_content(context)


def _plain(value: Any) -> Any:
    return value.model_dump(warnings=False, exclude_unset=True) if isinstance(value, openai.BaseModel) else value
