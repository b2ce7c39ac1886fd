"""The object that the SDK hands to tools and callbacks as `ctx.context`.

A tool may run on another worker, and a replay skips recorded callbacks. So each process makes its own object from the
brief, and only the changes to it travel. A field that JSON cannot carry, such as a client, stays as it was made.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from typing import Any

import pydantic

from retinue_core.formats.values import from_json
from retinue_proto.briefs import DelegationInput
from retinue_worker.durable.job import Job

Fields = dict[str, Any]  # As JSON values.


class RunContext:
    def __init__(self, value: Any) -> None:
        self.value = value
        self.as_made = self.snapshot()
        self._writers: dict[str, int] = {}

    @classmethod
    async def make(cls, job: Job, make: Callable[..., Any] | None, brief: DelegationInput) -> "RunContext":
        return cls(await job.run(make, brief) if make else None)

    def snapshot(self) -> Fields:
        fields = {}
        for name, value in self._fields().items():
            with contextlib.suppress(ValueError, TypeError):
                fields[name] = from_json(self._adapter(name).dump_json(value, warnings=False, by_alias=True))
        return fields

    def changes_since(self, before: Fields) -> Fields:
        return {name: value for name, value in self.snapshot().items() if name not in before or before[name] != value}

    def apply(self, changes: Fields, call: int) -> None:
        """Of two calls that set a field, the later one wins, in whichever order their results arrive."""
        now = self.snapshot() if changes else {}
        for name, value in changes.items():
            if call >= self._writers.get(name, call):
                self._writers[name] = call
                if name not in now or now[name] != value:
                    restored = self._adapter(name).validate_python(value)
                    if isinstance(self.value, dict):
                        self.value[name] = restored
                    else:
                        setattr(self.value, name, restored)

    def _fields(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return self.value
        names = (*getattr(self.value, "__dict__", ()), *getattr(self.value, "__dataclass_fields__", ()))
        return {name: getattr(self.value, name) for name in names}

    def _adapter(self, name: str) -> pydantic.TypeAdapter[Any]:
        return adapter_for(self.value.__class__, name)


@functools.lru_cache(maxsize=1024)
def adapter_for(owner: Any, name: str) -> pydantic.TypeAdapter[Any]:
    """For one annotation of a class or a function. One that cannot be read counts as Any."""
    try:
        return pydantic.TypeAdapter(typing.get_type_hints(owner).get(name, Any))
    except (NameError, TypeError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(Any)
