"""A session's result as artifacts: its value, and each file that it refers to."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from a2a import types as wire
from google.protobuf.json_format import ParseDict

from retinue_console.a2a.card import TEXT
from retinue_console.a2a.messages import EXACT_INTEGERS
from retinue_console.conversations import content_within
from retinue_console.gateway import Visitor
from retinue_console.responses import JSON
from retinue_proto import limits
from retinue_proto.file_values import files_in

RESULT = "result"
_DEPTH = 24  # Protobuf reads 100 nested messages, and each level of JSON takes three.


@dataclass(frozen=True)
class Outputs:
    """How one request gets its artifacts."""

    visitor: Visitor
    url: str  # Of the A2A agent.
    modes: Sequence[str] = ()  # The media types that the client accepts. With none, it accepts all.
    inline_bytes: int = limits.A2A_INLINE_BYTES

    def accepts(self, media_type: str) -> bool:
        patterns = (mode.partition(";")[0].strip().lower() for mode in self.modes)
        return not self.modes or any(fnmatchcase(media_type, pattern) for pattern in patterns)

    async def artifacts_of(self, result: Any) -> list[wire.Artifact]:
        artifacts = [wire.Artifact(artifact_id=RESULT, name=RESULT, parts=[self._part(result)])]
        room = self.inline_bytes
        for number, file in enumerate(files_in(result), 1):
            part = wire.Part(url=f"{self.url}/files/{file.file_id}", filename=file.name, media_type=file.media_type)
            may_inline = room and number <= limits.A2A_INLINE_FILES and self.accepts(file.media_type)
            if may_inline and (content := await content_within(self.visitor, file, room)) is not None:
                part.raw, room = content, room - len(content)
            artifacts.append(wire.Artifact(artifact_id=f"file-{number}", name=file.name, parts=[part]))
        return artifacts

    def _part(self, value: Any) -> wire.Part:
        if isinstance(value, str) and self.accepts(TEXT):
            return wire.Part(text=value, media_type=TEXT)
        if self.accepts(JSON) and _fits_protobuf(value, _DEPTH):
            return ParseDict({"data": value}, wire.Part(media_type=JSON))
        return wire.Part(text=msgspec.json.encode(value).decode(), media_type=JSON if self.accepts(JSON) else TEXT)


def text_artifact(text: str) -> wire.Artifact:
    """It has the result's id, so the result takes its place."""
    return wire.Artifact(artifact_id=RESULT, name=RESULT, parts=[wire.Part(text=text, media_type=TEXT)])


def _fits_protobuf(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_fits_protobuf(item, depth - 1) for item in items)
    return not isinstance(value, int) or abs(value) <= EXACT_INTEGERS
