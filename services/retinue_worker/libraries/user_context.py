"""The object that a library hands to tools and callbacks, as `ctx.context` or `ctx.deps`.

A tool may run on another worker, and a replay skips recorded callbacks. So each process makes its own
object, and only the changes to it travel. A field that JSON cannot carry, such as a client, stays as it was made.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from typing import Any, Self

import pydantic
from pydantic_core import to_jsonable_python

from retinue_core.formats.values import from_json
from retinue_worker.durable.job import Job

Fields = dict[str, Any]  # As JSON values.


class UserContext:
    def __init__(self, value: Any) -> None:
        self.value = value
        self.as_made = self.snapshot()
        self._writers: dict[str, int] = {}

    @classmethod
    async def make(cls, job: Job, make: Callable[..., Any] | None, source: object) -> Self:
        return cls(await job.run(make, source) if make else None)

    def snapshot(self) -> Fields:
        fields = {}
        for name, value in self.fields().items():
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

    def fields(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return self.value
        names = (*getattr(self.value, "__dict__", ()), *getattr(self.value, "__dataclass_fields__", ()))
        return {name: getattr(self.value, name) for name in names}

    def _adapter(self, name: str) -> pydantic.TypeAdapter[Any]:
        return adapter_for(self.value.__class__, name)


def jsonable(value: object) -> Any:
    """What has no JSON form becomes its text, which is also what a library would show a model."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")


@functools.lru_cache(maxsize=1024)
def adapter_for(owner: Any, name: str) -> pydantic.TypeAdapter[Any]:
    """The adapter for the annotation `name` of a class or a function. An unreadable annotation counts as Any."""
    try:
        return pydantic.TypeAdapter(typing.get_type_hints(owner).get(name, Any))
    except (NameError, TypeError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(Any)
