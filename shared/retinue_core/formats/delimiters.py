"""Set text apart in a prompt as data, without escaping or changing it.

A tag ends in a digest of the text. No text can hold its own digest, so none can close its tag.
"""

import hashlib

from retinue_core.formats.values import to_json
from retinue_proto import limits


def mark_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def delimited(tag: str, text: str, /, mark: str | None = None, **attributes: str) -> str:
    """Several blocks may share a `mark`, if it is the mark of all their texts together."""
    tag = f"{tag}-{mark or mark_of(text)}"
    labels = "".join(f" {key}={to_json(value).decode()}" for key, value in attributes.items())
    return f"<{tag}{labels}>\n{text}\n</{tag}>"


def clipped(text: str, holder: str) -> str:
    """As much of a result as a model is shown. `holder` names what keeps the whole."""
    content = text.encode()
    if len(content) <= limits.MODEL_RESULT_BYTES:
        return text
    kept = content[: limits.MODEL_RESULT_BYTES].decode(errors="ignore")
    return f"{kept}\n[Cut: this is the start of {len(content)} bytes. {holder} holds the whole result.]"
