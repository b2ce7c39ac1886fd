"""The tools that the SDK sees. Calling one starts a task, and those of one turn start together."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import agents as sdk
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from msgspec.structs import replace

from retinue_core.formats.values import to_json
from retinue_core.project.sdk_agents import SdkAgent
from retinue_proto import limits
from retinue_proto.base import NULL, Outcome, RetinueError
from retinue_proto.catalog import Agent
from retinue_proto.conversation import ToolOffer, ToolUse
from retinue_proto.files import file_ids_in
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable.children import printable_name
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Spawn
from retinue_worker.engines.openai_agents import callbacks, items, media
from retinue_worker.engines.openai_agents.tool_task import CHANGES, OUTPUT, CallOrigin, has_changes
from retinue_worker.libraries.own_tools import raise_if_unhandled
from retinue_worker.libraries.steps import TOOL, Steps
from retinue_worker.libraries.user_context import adapter_for
from retinue_worker.tools import results, toolbox


class _Files(NamedTuple):
    """What a model gets of the files in a result, after the result itself."""

    ids: list[str]
    parts: list[media.Part]


class ToolCalls:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._replay = steps.replay
        self._turn: list[str] = []  # The ids of the latest reply's calls.
        self._arrived: dict[str, Spawn | None] = {}
        self._all_arrived = asyncio.Event()
        self._ended: dict[str, tuple[int, str]] = {}  # By call id: its task, and what to tell the model of an edit.
        self._files: dict[str, _Files] = {}  # By call id.

    def expect(self, call_ids: Sequence[str]) -> None:
        self._turn, self._arrived, self._all_arrived = list(call_ids), {}, asyncio.Event()

    def own_tool(self, agent: SdkAgent, speaker: Agent, tool: sdk.FunctionTool) -> sdk.FunctionTool:
        checks = [callbacks.tool_guardrail(self._steps, agent, g) for g in tool.tool_input_guardrails or ()]
        return sdk.FunctionTool(
            tool.name,
            tool.description,
            tool.params_json_schema,
            functools.partial(self._call_own, speaker, tool),
            tool.strict_json_schema,
            tool.is_enabled,
            list(map(self._noting_rejection, checks)),
            [callbacks.tool_guardrail(self._steps, agent, g) for g in tool.tool_output_guardrails or ()],
            custom_data_extractor=tool.custom_data_extractor,
        )

    def project_tool(self, speaker: Agent, offer: ToolOffer) -> sdk.FunctionTool:
        invoke = functools.partial(self._call_project_tool, speaker)
        return sdk.FunctionTool(offer.name, offer.description, offer.parameters, invoke, strict_json_schema=False)

    def for_model(self, item: items.Item) -> items.Item:
        """Only the model sees a result cut short or hears of an edit. Guardrails and hooks get what the tool gave."""
        if not items.is_result(item):
            return item
        output, files = item["output"], self._files.get(item["call_id"])
        # A guardrail or a filter that took a file out of the result has taken it from the model too.
        has_files = files and isinstance(output, str) and all(file_id in output for file_id in files.ids)
        if ended := self._ended.get(item["call_id"]):
            task, edit = ended
            if isinstance(output, str):
                output = edit + results.clipped(output, task)
            elif edit:
                output = [items.text_part(edit), *output]
        if files and has_files:
            output = [items.text_part(output), *files.parts]
            output = output if any(map(media.is_media, output)) else items.text_of(output)
        return item | {"output": output}

    async def _call_project_tool(self, speaker: Agent, context: ToolContext[Any], arguments: str) -> str:
        call = ToolUse(context.tool_call_id, context.tool_name, arguments)
        _, task, outcome = await self._run(speaker, call, None, context)
        result = await results.result_of(self._replay.job, call, task, outcome)
        if result.files:
            ids = [file.file_id for file in result.files]
            self._files[call.id] = _Files(ids, await media.parts_of(self._replay.job, result.files))
        return result.content

    async def _call_own(self, speaker: Agent, tool: sdk.FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
        call = ToolUse(context.tool_call_id, tool.name, arguments)
        number, task, outcome = await self._run(speaker, call, tool, context)
        job = self._replay.job
        self._ended[call.id] = task, await results.edit_notice(job, task, outcome)
        if outcome.error and outcome.result == NULL:
            raise_if_unhandled(tool.name, outcome)
            return results.refused(call, outcome.error).content
        output = await job.load(outcome.result)
        if has_changes(output):
            self._steps.context.apply(output[CHANGES], number)
            output = output[OUTPUT]
        await media.measure(output if isinstance(output, list) else [output])
        notes, attached = await results.files_of(job, to_json(output))
        if notes:
            said = "".join(f"\n\n{note}" for note in notes)
            parts = [items.text_part(said), *await media.parts_of(job, attached)]
            self._files[call.id] = _Files(file_ids_in(to_json(output)), parts)
        return output if outcome.error else _as_returned(tool, output)

    async def _run(
        self, speaker: Agent, call: ToolUse, tool: sdk.FunctionTool | None, context: ToolContext[Any]
    ) -> tuple[int, int, Outcome]:
        """The call's number, its task and how that ended."""
        replay, name = self._replay, printable_name(call.name)
        number, signature = await self._steps.name(f"{TOOL}{name} {printable_name(call.id)}")
        is_gated = False
        if tool and number not in replay.journal.children:
            is_gated = (
                await evaluate_function_tool_approval(tool, context, call.arguments, call.id)
            ).outcome != "invoke"
        build = functools.partial(self._task, speaker, call, tool is not None, is_gated)
        all_arrived = self._all_arrived
        self._arrive(call.id, Spawn(number, signature, "tool", name, build))
        await all_arrived.wait()
        await replay.wait([spawn.call for spawn in self._arrived.values() if spawn], "allSettled")
        task, outcome = replay.child(number)
        results.raise_if_fatal(speaker, call, outcome)
        return number, task, outcome

    def _arrive(self, call_id: str, spawn: Spawn | None) -> None:
        """The job cannot wait while a call is still in its guardrails, or that one would start only afterwards."""
        self._arrived[call_id] = spawn
        if len(self._arrived) == len(self._turn):
            for ready in filter(None, map(self._arrived.get, self._turn)):
                self._replay.spawn(ready)
            self._all_arrived.set()

    def _noting_rejection(self, guardrail: sdk.ToolInputGuardrail[Any]) -> sdk.ToolInputGuardrail[Any]:
        async def check(data: sdk.ToolInputGuardrailData) -> sdk.ToolGuardrailFunctionOutput:
            verdict = await guardrail.run(data)
            if verdict.behavior["type"] == "reject_content":
                self._arrive(data.context.tool_call_id, None)
            return verdict

        return sdk.ToolInputGuardrail(check, guardrail.name)

    async def _task(self, speaker: Agent, call: ToolUse, is_own: bool, is_gated: bool, job: Job) -> TaskSpec:
        if call.id in self._turn[limits.CALLS_PER_TURN :]:
            raise RetinueError(results.TOO_MANY_CALLS.code, results.TOO_MANY_CALLS.message)
        spec = await toolbox.task_for(job, speaker, call)
        if not is_own or spec.refusal:
            return spec
        context = self._steps.context
        brief = NULL if context.value is None else job.spec.input
        origin = CallOrigin(call.id, job.spec.name, brief, context.changes_since(context.as_made))
        return replace(spec, gated=spec.gated or is_gated, definition=await job.pack(origin))


def _as_returned(tool: sdk.FunctionTool, output: Any) -> Any:
    """A recorded result as the type that the function declares, where it fits. A person's may not."""
    if tool.output_json_schema is not None and not isinstance(output, str):
        return to_json(output).decode()
    if function := getattr(tool, "__wrapped__", None):
        with contextlib.suppress(ValueError, TypeError):
            return adapter_for(function, "return").validate_json(to_json(output), strict=True)
    return output
