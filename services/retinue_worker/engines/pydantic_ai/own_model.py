"""The backend for a model that the user gave the agent."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import AbstractModel, Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from retinue_core.project.library_agents import OUTPUT_CAPS
from retinue_worker.durable.job import Job
from retinue_worker.engines.pydantic_ai.messages import Request, reply_of
from retinue_worker.libraries.own_model import OwnModelBackend, without_key
from retinue_worker.llm import faults
from retinue_worker.llm.bounds import bound_of_turns
from retinue_worker.llm.complaints import Complaint
from retinue_worker.llm.providers.pieces import text_of
from retinue_worker.llm.requests import Answer, ModelError, OnText
from retinue_worker.llm.room import check_cut

SETTING = "the model setting `max_tokens`"
_BAD_KEY = faults.BAD_KEY.fixed_by("Correct the key of the agent's model, and restart the worker.")


class OwnModelError(ModelError):
    """`original` is what the library raised, for the user's own fallbacks to judge. It may quote a key."""

    original: Exception | None = None


@dataclass(frozen=True)
class BoundedRequest:
    request: Request
    input_bound: int


class OwnModel(OwnModelBackend[BoundedRequest, ModelResponse]):
    setting = SETTING

    def __init__(self, job: Job, model: Model, request: Request) -> None:
        settings: dict[str, Any] = {**(model.settings or {}), **request.settings}
        if isinstance(body := settings.get("extra_body"), dict) and (caps := OUTPUT_CAPS.intersection(body)):
            raise ModelError("not_durable", f"An extra `{min(caps)}` would override the budget's cap. Use {SETTING}.")
        super().__init__(model.model_name, model.base_url, settings.get("max_tokens"), priced_by=model.system)
        self.job, self._model = job, model
        self.provider, self.context_window = model.system, model.context_window
        self.address = f"{self.name} at {model.system}"

    def input_bound(self, request: BoundedRequest) -> int:
        return request.input_bound

    async def _ask(self, request: BoundedRequest, max_tokens: int, on_text: OnText | None) -> Answer[ModelResponse]:
        model, asked, has_output = self._model, request.request, False
        on_text = on_text if on_text and _streams(model) else None
        settings: Any = {**asked.settings, "max_tokens": max_tokens}
        if "max_retries" not in model.unsupported_settings:
            settings["max_retries"] = 0
        try:
            if on_text is None:
                response = await model.request(asked.messages, settings, asked.parameters)
            else:
                async with model.request_stream(asked.messages, settings, asked.parameters) as stream:
                    async for event in stream:
                        has_output = True
                        on_text(text_of(event))
                response = stream.get()
                # The library takes a stream that breaks off for a whole reply, since some servers end theirs so.
                if not (response.usage.input_tokens or (response.provider_details or {}).get("finish_reason")):
                    raise exceptions.ModelAPIError(self.name, "its stream ended with no usage and no finish reason")
        except Exception as error:  # The model may be the user's own class.
            failure = failure_of(error, model, has_output)
            if on_text:
                self._learnt.streaming.learn_from(failure, faults.GARBLED.what in failure.message)
        else:
            self._learnt.streaming.has_worked |= bool(on_text)
            return self._answer(response, request.input_bound, max_tokens)
        # Raised outside the handler, so that it has no link to the client's error, which may quote the key.
        raise failure

    def _answer(self, response: ModelResponse, input_bound: int, max_tokens: int) -> Answer[ModelResponse]:
        """A server that reports nothing is charged what its request and its reply can come to."""
        reported = response.usage
        written = reported.output_tokens or min(bound_of_turns([reply_of(response)]), max_tokens)
        usage = self._pricing().usage(
            reported.input_tokens or input_bound, written, reported.cache_read_tokens, reported.cache_write_tokens
        )
        # What the agent's own `max_tokens` ended is for the library to judge.
        was_cut_off = response.finish_reason == "length" and max_tokens != self._own_max_tokens
        answer = Answer(response, usage, was_cut_off, is_estimate=not reported.input_tokens)
        return answer if answer.is_estimate else check_cut(answer, max_tokens, self.name)


def failure_of(error: Exception, model: AbstractModel, has_output: bool = False) -> OwnModelError:
    said, window, retry_after, advice = str(error).partition("\n")[0] or type(error).__name__, None, None, None
    body, status = getattr(error, "body", None), None
    if isinstance(error, exceptions.ModelHTTPError):
        status, retry_after, advice = error.status_code, error.retry_after, (error.headers or {}).get("x-should-retry")
    if isinstance(error, exceptions.ContentFilterError):
        fault, may_have_run = faults.DECLINED, True
    elif isinstance(error, exceptions.UserError):
        fault, may_have_run = faults.REJECTED, False
    elif isinstance(error, exceptions.ModelConnectionError):
        fault, may_have_run = faults.UNREACHABLE, error.phase not in ("pool", "connect")
    elif isinstance(error, exceptions.UnexpectedModelBehavior) or not (status or body):
        fault, may_have_run = faults.GARBLED, True
    else:
        is_under_200 = has_output or (status or 200) < 300
        complaint = Complaint.read(body or said, None if is_under_200 else status)
        said, window = complaint.words, complaint.window
        fault, may_have_run = complaint.judged(is_under_200, has_output)
    said = without_key(said, getattr(model, "client", None))
    judged = (_BAD_KEY if fault is faults.BAD_KEY else fault).error(
        model.model_name, said, retry_after=retry_after, should_retry=advice, window=window, counts_in_full=may_have_run
    )
    failure = OwnModelError(judged.code, judged.message)
    vars(failure).update(vars(judged), original=error)
    return failure


def _streams(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        # A wrapper that looks only at whole requests must not be passed by.
        kind = type(model)
        is_passed_by = kind.request is not WrapperModel.request and kind.request_stream is WrapperModel.request_stream
        return not is_passed_by and _streams(model.wrapped)
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream
