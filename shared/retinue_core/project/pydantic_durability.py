"""Retinue as a durable engine of pydantic-ai. The library names an agent's operations, and a job performs them."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from pydantic_ai import durable_exec as durable
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile

Operation = durable.DurableOperation[Any, Any, Any]


class Performer(Protocol):
    def perform(self, operation: Operation, params: Any, /) -> Awaitable[Any]: ...

    def sleep(self, seconds: float, /) -> Awaitable[None]: ...


PERFORMER: ContextVar[Performer | None] = ContextVar("performer", default=None)  # Set within a job's run.


class ProjectModelStandIn(Model):
    """What the library sees of a model of retinue.yaml. The worker takes each request before it gets here."""

    model_name, system = "retinue.yaml", "retinue"

    async def request(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("Only a job of Retinue can reach a model of retinue.yaml.")


# Retinue has its own ways to get JSON from each provider, so it asks for the schema rather than for an output tool.
PROJECT_MODEL = ProjectModelStandIn(
    profile=ModelProfile(
        supports_json_schema_output=True, default_structured_output_mode="native", supports_inline_system_prompts=True
    )
)


@dataclass(frozen=True)
class _BoundOperation:
    operation: Operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        performer = PERFORMER.get()
        assert performer
        return await performer.perform(self.operation, params)


class _Backend(durable.RegisteredOperationBackend[dict[str, Any]]):
    def __init__(self) -> None:
        config = durable.RoleBasedOperationConfig[dict[str, Any]](model={}, event={}, capability={}, tool={})
        super().__init__(namer=durable.JournalOperationNamer("agent"), config=config)
        self.operations: dict[durable.DurableOperationId, Operation] = {}

    def register(
        self, operation: Operation, *, name: str, config: dict[str, Any]
    ) -> tuple[_BoundOperation, Sequence[Callable[..., object]]]:
        self.operations[operation.operation_id] = operation
        return _BoundOperation(operation), ()


class Durability(durable.BaseDurabilityCapability[Any]):
    """The capability that hands an agent's operations to the running job. Each agent has its own."""

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="Retinue",
        durable_unit_noun="step",
        durable_container_noun="job",
        codec=durable.JSON_CODEC,
        wrapped_toolset_kinds=frozenset({"function"}),
    )

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name, models={PROJECT_MODEL.model_name: PROJECT_MODEL})
        self._backend = _Backend()

    @property
    def operations(self) -> dict[durable.DurableOperationId, Operation]:
        return self._backend.operations

    @property
    def in_durable_context(self) -> bool:
        return PERFORMER.get() is not None

    def get_durable_operation_backend(self) -> _Backend:
        return self._backend

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        """It is bound as the project is loaded, and not again for each run."""
        return self if self.agent else super().for_agent(agent)

    async def durable_sleep(self, seconds: float) -> None:
        performer = PERFORMER.get()
        assert performer
        await performer.sleep(seconds)
