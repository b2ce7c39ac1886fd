"""pydantic's validator for an annotation, which is slow to build and so is kept."""

from collections.abc import Hashable
from typing import Any, get_args

import pydantic
from cachetools import LRUCache, cached

CACHED_TYPES = 1024
UNFIT = object()  # It equals no value.


def annotation_key(annotation: Any) -> Hashable:
    """`int | str` equals `str | int`, but the two read a value differently. Metadata may have no hash at all."""
    return (
        annotation if isinstance(annotation, type) else None,
        repr(annotation),
        *map(annotation_key, get_args(annotation)),
    )


@cached(LRUCache(CACHED_TYPES), key=annotation_key)
def adapter_of(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


def converted(value: object, annotation: Any) -> Any:
    try:
        return adapter_of(annotation).validate_python(value)
    except Exception:  # A validator that expects JSON may raise anything.
        return UNFIT
