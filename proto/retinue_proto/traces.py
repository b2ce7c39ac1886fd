"""The W3C `traceparent` header, by which a session continues its caller's trace."""

import re
from collections.abc import Mapping

TRACE_HEADER = "traceparent"

# Neither id may be all zeros, and there is no version ff. A version after 00 may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})(?P<fields>-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?P<more>-.*)?"
)


def traceparent_of(headers: Mapping[str, str] | None) -> str | None:
    """In the form of version 00, or None if it is absent or invalid. Some clients change the case of a name."""
    value = next((value for name, value in (headers or {}).items() if name.lower() == TRACE_HEADER), "")
    found = _TRACEPARENT.fullmatch(value.strip())
    if found is None or (found["version"] == "00" and found["more"]):
        return None
    return f"00{found['fields']}"
