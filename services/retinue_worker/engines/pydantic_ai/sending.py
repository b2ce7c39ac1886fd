"""Send one request of the job's conversation, compacted to fit: to the agent's own model, or to one of retinue.yaml."""

import dataclasses
import functools

from pydantic_ai.messages import ModelRequest, ModelResponse, SystemPromptPart, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from retinue_core.project.pydantic_checks import PORTABLE_SETTINGS
from retinue_proto.conversation import Reply, UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.engines.pydantic_ai import messages
from retinue_worker.engines.pydantic_ai.messages import Reader, Request
from retinue_worker.engines.pydantic_ai.metering import bounded
from retinue_worker.engines.pydantic_ai.model_input import ModelInput
from retinue_worker.engines.pydantic_ai.own_model import SETTING, BoundedRequest, OwnModel
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.call import Voice, call_model
from retinue_worker.llm.compaction import Compactor, ask_about, ask_for_summary
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import ModelError, Prompt


class Sending:
    def __init__(self, job: Job, followed: Request, input: ModelInput, reader: Reader, voice: Voice) -> None:
        """`followed` is the request that `input` last followed. A wrapper around the model may send another."""
        assert job.agent
        self._job, self._agent, self._voice = job, job.agent, voice
        self._followed, self._input, self._reader = followed, input, reader
        self.reply = Reply()  # As a model of retinue.yaml gave it.

    async def send(self, model: Model, request: Request, has_fallback: bool) -> ModelResponse:
        self._job.narrator.reset()
        is_followed = request.messages == self._followed.messages
        if self._agent.model:
            if not is_followed:
                message = "A wrapper around the model has changed the messages. Use a history processor, or no `model`."
                raise ModelError("not_durable", message)
            return await self._ask_project_model(model, request)
        backend, view, frame = OwnModel(self._job, model, request), self._input.view, request.frame()
        if has_fallback or not is_followed:
            # The user's code chooses what follows a failure, and would repeat its requests after a wait in a queue.
            sized = await bounded(request)
            answer = await call_model(self._job, backend, sized, sized.input_bound, may_queue=False, voice=self._voice)
            return answer.reply

        def shown() -> tuple[BoundedRequest, int]:
            bound = view.input_bound(frame)
            sent = dataclasses.replace(request, messages=self._input.shown(request.messages))
            return BoundedRequest(sent, bound), bound

        compactor = Compactor(self._job, view, frame, self._input.progress, functools.partial(self._summarise, model))
        answer = await compactor.ask(backend, shown, self._agent.compaction, self._voice)
        thought = answer.usage.output_tokens if answer.reply.thinking is not None else 0
        view.note_count(answer.usage.input_tokens, thought, answer.is_estimate)
        return answer.reply

    async def _ask_project_model(self, stand_in: Model, request: Request) -> ModelResponse:
        job, agent, settings, view = self._job, self._agent, request.settings, self._input.view
        if lost := ", ".join(sorted(settings.keys() - PORTABLE_SETTINGS - {"max_retries"})):
            raise ModelError("model_request", f"A model of retinue.yaml does not take {lost}. Remove that, or `model`.")
        if any(not file.file_id for turn in view.turns for file in getattr(turn, "files", ())):
            message = "A model of retinue.yaml takes only images, PDFs and text, and only with their bytes."
            raise ModelError("model_request", f"{message} Return a retinue.File, or use the agent's own model.")
        await self._reader.store_files(job)
        request = dataclasses.replace(request, parameters=stand_in.prepare_request(None, request.parameters)[1])
        timeout = seconds if isinstance(seconds := settings.get("timeout"), int | float) else None
        backend = ProjectModel(job, agent.model, settings.get("max_tokens"), SETTING, timeout)
        answer = await ask_about(
            job, view, request.frame(), agent.model, backend, self._input.progress, agent.compaction, self._voice
        )
        self.reply = answer.reply
        usage = RequestUsage(input_tokens=answer.usage.input_tokens, output_tokens=answer.usage.output_tokens)
        return messages.response_of(answer.reply, usage=usage, model_name=backend.name)

    async def _summarise(self, model: Model, prompt: Prompt, most_tokens: int | None) -> str:
        text = "\n\n".join(part for turn in prompt.turns if isinstance(turn, UserMessage) for part in turn.parts)
        asked = ModelRequest([SystemPromptPart(prompt.instructions), UserPromptPart(text)])
        request = Request([asked], {}, ModelRequestParameters())
        sized = BoundedRequest(request, bound_of_prompt(prompt))
        return (await ask_for_summary(self._job, OwnModel(self._job, model, request), sized, most_tokens)).text or ""
