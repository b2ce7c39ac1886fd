"""An MCP tool's result: as programs get it, and as a model is shown it.

A program gets the structured content if there is any, and otherwise the text. A model gets both, less what only
repeats. An image or any other binary block becomes a stored file, whose reference stands where its bytes did.
"""

import contextlib
from typing import TYPE_CHECKING, Any, NamedTuple

from retinue_core.formats.values import encode_sorted, from_json, to_json
from retinue_proto import media_types
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File, from_base64

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


class Content(NamedTuple):
    result: Any
    whole: Any  # The same object as `result` if it has nothing more.
    files: list[File]  # They are stored with the first value that names them, provided that they still live.


def content_of(answer: "CallToolResult") -> Content:
    files: dict[str, File] = {}  # By their base64.
    texts = [_text_of(block, files) for block in answer.content]
    structured = answer.structured_content
    if structured is None:
        text = "\n".join(texts)
        return Content(text, text, [*files.values()])
    lean = _with_references(structured, files) if files else structured
    said = set(map(encode_sorted, _repeats_of(structured) + _repeats_of(lean)))
    forms = {text: (encode_sorted(text), encode_sorted(_parsed(text))) for text in texts if text.strip()}
    if more := [text for text in texts if text in forms and said.isdisjoint(forms[text])]:
        return Content(structured, {"text": "\n".join(more), "structured": lean}, [*files.values()])
    return Content(structured, lean, [*files.values()])


def words_of(answer: "CallToolResult") -> str:
    """The message of a result that is an error."""
    texts = [block.text for block in answer.content if block.type == "text"]
    return "\n".join(texts) or (to_json(answer.structured_content).decode() if answer.structured_content else "")


def _text_of(block: "ContentBlock", files: dict[str, File]) -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return str(block.uri)
    if block.type != "resource":
        return _as_file(block.data, f"{block.type}{media_types.suffix_of(block.mime_type)}", block.mime_type, files)
    if isinstance(text := getattr(block.resource, "text", None), str):
        return text
    name = str(block.resource.uri).rpartition("/")[2].encode()[-100:].decode(errors="ignore")
    return _as_file(getattr(block.resource, "blob", ""), name, block.resource.mime_type, files)


def _as_file(data: str, name: str, media_type: str | None, files: dict[str, File]) -> str:
    """The call has had its effect, so a block that cannot be kept is a note, and no failure."""
    problem = None
    for named, kind in ((name, media_type), ("file", media_type), ("file", None)):
        try:
            return to_json(files.setdefault(data, File.from_bytes(from_base64(data), named, kind))).decode()
        except RetinueError as error:
            problem = problem or error
    assert problem
    return f"[{media_type} content is left out. {problem.message.partition('. ')[0]}.]"


def _with_references(value: Any, files: dict[str, File]) -> Any:
    if isinstance(value, dict):
        return {key: _with_references(part, files) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_references(part, files) for part in value]
    if isinstance(value, str) and value:
        file = files.get(value.partition(";base64,")[2] if value.startswith("data:") else value)
        return file.to_json() if file else value
    return value


def _repeats_of(structured: Any) -> list[Any]:
    """What a text block may say and add nothing. Servers wrap a bare value or a list as the one field of an object."""
    repeats = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        [value] = structured.values()
        repeats += [value, *value] if isinstance(value, list) else [value]
    return repeats


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return from_json(text)
    return text
