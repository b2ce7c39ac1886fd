"""One span for each task that ends. All of it comes from commits, so every replica and restart gives the same span."""

import asyncio
import contextlib
import hashlib
import logging
import os
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from retinue_projection.records import TaskRecord
from retinue_projection.views import Change, SessionView
from retinue_proto import limits
from retinue_proto.subjects import request_id
from retinue_proto.tasks import SESSION

Attributes = dict[str, str | int | float | bool]

# By kind of task: its operation in the gen_ai conventions, and the attribute for its name.
_OPERATIONS = {
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "mission": ("invoke_workflow", "gen_ai.workflow.name"),
}
# By ours, where the conventions have another name for a provider.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai": "openai",
    "xai": "x_ai",
}


class _ChosenIds(IdGenerator):
    """The SDK takes a span's ids only from its generator."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._ids = _ChosenIds()
        logging.getLogger("opentelemetry.util.re").addFilter(_hide_header)
        resource = Resource.create({SERVICE_NAME: "retinue"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        # One abort can end thousands of tasks at once, which the SDK's default queue would not hold.
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else limits.QUEUED_SPANS
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queued))
        self._tracer = self._provider.get_tracer("retinue", version("retinue"))

    def record(self, view: SessionView, change: Change) -> None:
        """Never waits: a thread exports from a bounded queue, and drops the oldest span when that is full."""
        if not (ended := [task for task in change.records if task.ended is not None]):
            return
        trace_id, caller = self._trace_of(view)
        # Asked of the root for every span, so that a session is exported whole or not at all.
        sampling = self._provider.sampler.should_sample(caller, trace_id, view.summary.name or "")
        if sampling.decision is not Decision.RECORD_AND_SAMPLE:
            return
        for task in ended:
            parent = caller if task.parent == SESSION else _within(trace_id, self._span_id(view, task.parent))
            self._ids.trace_id, self._ids.span_id = trace_id, self._span_id(view, task.id)
            attributes = self._attributes(view, task)
            if task.parent == SESSION and change.ending:
                attributes["retinue.session.total_tokens"] = change.ending.usage.total_tokens
                attributes["retinue.session.cost_usd"] = change.ending.usage.cost_usd
            name = f"{attributes.get('gen_ai.operation.name', task.kind)} {task.name}"
            span = self._tracer.start_span(name, parent, attributes=attributes, start_time=int(task.created * 1e9))
            if "error.type" in attributes:
                span.set_status(trace.StatusCode.ERROR)
            span.end(int((task.ended or task.created) * 1e9))

    async def flush(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(self._provider.shutdown), limits.SPAN_FLUSH)

    def _trace_of(self, view: SessionView) -> tuple[int, Context]:
        if view.summary.traceparent is None:
            return self._id(view, "trace", 16), Context()
        _, trace_id, span_id, flags = (int(field, 16) for field in view.summary.traceparent.split("-"))
        return trace_id, _within(trace_id, span_id, flags, is_remote=True)

    def _span_id(self, view: SessionView, task: int) -> int:
        return self._id(view, str(task), 8)

    def _id(self, view: SessionView, part: str, size: int) -> int:
        """With the start, since two installations both have a session `s1`."""
        seed = f"{self._namespace} {view.id} {view.summary.started!r} {part}"
        return int.from_bytes(hashlib.sha256(seed.encode()).digest()[:size]) or 1

    def _attributes(self, view: SessionView, task: TaskRecord) -> Attributes:
        """Names, codes and numbers. An error's message is left out, since it may quote a payload."""
        assert task.outcome
        attributes: Attributes = {
            "retinue.namespace": self._namespace,
            "retinue.session": view.id,
            "retinue.task.id": task.id,
            "retinue.task.kind": task.kind,
            "retinue.task.outcome": "refused" if task.refused else task.outcome.status,
            "retinue.task.attempts": task.attempts,
            "gen_ai.conversation.id": view.id,
        }
        if operation := _OPERATIONS.get(task.kind):
            attributes |= {"gen_ai.operation.name": operation[0], operation[1]: task.name}
        if task.outcome.status not in ("completed", "aborted"):
            attributes["error.type"] = task.outcome.error.code if task.outcome.error else task.outcome.status
        if task.reused:
            attributes["retinue.task.reused"] = True
        if task.spent.requests:
            attributes |= {
                "gen_ai.usage.input_tokens": task.spent.input_tokens,
                "gen_ai.usage.output_tokens": task.spent.output_tokens,
                "retinue.usage.requests": task.spent.requests,
                "retinue.usage.cost_usd": task.spent.cost_usd,
            }
        if model := task.model:
            attributes["gen_ai.provider.name"] = _provider_name(model.provider)
            attributes["gen_ai.request.model"] = model.model
            if not model.is_priced:
                attributes["retinue.usage.unpriced"] = True
        if closing := task.closing:
            attributes |= {
                "retinue.request.id": request_id(view.id, task.id),
                "retinue.request.closure": closing.closure,
                "retinue.request.escalations": task.rungs_climbed,
            }
            if closing.decision:
                attributes["retinue.request.decision"] = closing.decision.choice
        return attributes


def _provider_name(provider: str) -> str:
    """A name such as `azure-responses` is a provider and one of its APIs."""
    provider = provider.removeprefix("gateway/")
    return _PROVIDERS.get(provider) or _PROVIDERS.get(provider.partition("-")[0], provider)


def _within(trace_id: int, span_id: int, flags: int = trace.TraceFlags.SAMPLED, is_remote: bool = False) -> Context:
    parent = trace.SpanContext(trace_id, span_id, is_remote, trace.TraceFlags(flags))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _hide_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a header that it cannot parse, and such a header usually holds a key."""
    record.msg, record.args = "An entry of OTEL_EXPORTER_OTLP_HEADERS is not `name=value`, and is ignored.", ()
    return True
