"""`concurrency` and `rate`, which a model, a tool and an agent all take."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler
from pydantic_core import CoreSchema

from retinue_core.parsing.fields import Name, PositiveCount
from retinue_core.parsing.hints import JsonSchema, written_as
from retinue_core.parsing.sections import Section
from retinue_proto import limits
from retinue_proto.capacity import Limit

_PERIODS = {"s": 1.0, "m": limits.MINUTE, "h": limits.HOUR}
_RATE = r"^ *([1-9][0-9]{0,6}) */ *([smh]) *$"
_WRITE_A_RATE = f"Write a whole number from 1 to {limits.LARGEST_LIMIT} and /s, /m or /h, as in 300/m."


def _rate(value: object) -> tuple[int, float]:
    found = re.fullmatch(_RATE, value) if isinstance(value, str) else None
    if found is None or int(found[1]) > limits.LARGEST_LIMIT:
        raise ValueError(_WRITE_A_RATE)
    return int(found[1]), _PERIODS[found[2]]


class _OrItsLimit(BeforeValidator):
    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchema:
        section = handler(core)
        return {"anyOf": [section, handler.resolve_ref_schema(section)["properties"]["limit"]]}


def _as_section(value: object) -> Any:
    return value if isinstance(value, dict) else {"limit": value}


Rate = Annotated[
    tuple[int, float],
    BeforeValidator(_rate),
    written_as(type="string", pattern=_RATE, patternErrorMessage=_WRITE_A_RATE),
]
AtOnce = Annotated[PositiveCount, Field(le=limits.LARGEST_LIMIT)]


class _ConcurrencyFields(Section):
    limit: AtOnce
    """The most at once."""
    per: Name | None = None
    """A label of sessions. Each of its values then has a limit of its own."""


class _RateFields(Section):
    limit: Rate
    """The most that start in any second, minute or hour, as in 300/m."""
    per: Name | None = None
    """A label of sessions. Each of its values then has a limit of its own."""


class CapacityFields(Section):
    concurrency: Annotated[_ConcurrencyFields, _OrItsLimit(_as_section)] | None = None
    """The most that run at once, across all sessions and workers. The rest wait."""
    rate: Annotated[_RateFields, _OrItsLimit(_as_section)] | None = None
    """The most that start in any second, minute or hour, as in 300/m. The rest wait."""

    def capacity(self, of: str) -> tuple[Limit, ...]:
        """A rate comes last, since its permit is for starting now."""
        concurrency, rate = self.concurrency, self.rate
        return (
            *([Limit("concurrency", of, concurrency.limit, per=concurrency.per or "")] if concurrency else ()),
            *([Limit("rate", of, *rate.limit, per=rate.per or "")] if rate else ()),
        )
