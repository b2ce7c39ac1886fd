"""Where a session stands, as a tool's result: text for a model, the same as structured content, and files."""

import base64
import contextlib
from typing import Any
from urllib.parse import quote

import mcp_types as wire
import msgspec

from retinue_console.conversations import WAITS_FOR_A_PERSON, Waiting, content_within
from retinue_console.gateway import Visitor
from retinue_console.mcp.tools import ABORT, ANSWER, STATUS
from retinue_proto import limits, media_types
from retinue_proto.api import Result
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File, files_in


def going_on(session: str, waiting: Waiting) -> wire.CallToolResult:
    questions = [{"id": question.task, "text": question.question} for question in waiting.questions]
    lines = [f"Session {session} has not ended.", *([WAITS_FOR_A_PERSON] if waiting.for_person else [])]
    if questions:
        lines.append(f"It asks its user the following. Give each answer with {ANSWER}.")
        lines += (f"Question {question['id']}: {question['text']}" for question in questions)
    else:
        lines.append(f"Call {STATUS} to wait for it, or {ABORT} to stop it. Do not start it again.")
    facts = {"session": session, "status": "live", "questions": questions, "waits_for_person": waiting.for_person}
    return _result("\n".join(lines), facts)


async def ended(visitor: Visitor, result: Result, is_aborting: bool) -> wire.CallToolResult:
    facts: dict[str, Any] = {"session": result.session, "status": result.status}
    if result.status != "completed":
        text = f"Session {result.session} ended with the status {result.status}."
        if result.error:
            facts["error"] = msgspec.structs.asdict(result.error)
            text += f" {result.error.code}: {result.error.message}"
        return _result(text, facts, is_error=not is_aborting)
    if len(written := msgspec.json.encode(result.result)) > limits.MCP_RESULT_BYTES:
        size = f"The result has {len(written)} bytes, and the limit here is {limits.MCP_RESULT_BYTES}."
        error = RetinueError("oversized", f"{size} Get it from /api/session.get?session={result.session}")
        return _result(f"{error.code}: {error.message}", facts | _problem(error), is_error=True)
    told = _result(result.result if isinstance(result.result, str) else written.decode(), facts)
    told.structured_content["result"] = result.result
    room = limits.MCP_INLINE_BYTES
    for file in files_in(result.result)[: limits.MCP_INLINE_FILES]:
        if (content := await _content_of(visitor, file, room)) is None:
            told.content.append(
                _text(f"{file.name} is not included. Its address is /api/files.get?file_id={file.file_id}")
            )
        else:
            told.content.append(_block(file, content))
            room -= len(content)
    return told


def refused(error: RetinueError, session: str | None) -> wire.CallToolResult:
    """The result of a call that failed. Its `session`, if it has one, may be running all the same."""
    text = f"{error.code}: {error.message}"
    if session is None:
        return _result(text, _problem(error), is_error=True)
    text += f" Call {STATUS} to see where session {session} stands."
    return _result(text, {"session": session} | _problem(error), is_error=True)


def _problem(error: RetinueError) -> dict[str, Any]:
    return {"error": msgspec.structs.asdict(error.problem)}


def _result(text: str, facts: dict[str, Any], is_error: bool = False) -> wire.CallToolResult:
    return wire.CallToolResult(content=[_text(text)], structured_content=facts, is_error=is_error)


def _text(text: str) -> wire.TextContent:
    return wire.TextContent(text=text)


async def _content_of(visitor: Visitor, file: File, room: int) -> bytes | None:
    """Finished work is not failed for a file that cannot be read, whatever the reason."""
    with contextlib.suppress(RetinueError):
        return await content_within(visitor, file, room)
    return None


def _block(file: File, content: bytes) -> wire.ContentBlock:
    kind, data = media_types.essence(file.media_type), base64.b64encode(content).decode()
    if (shown := media_types.for_models(kind, content)) and shown != media_types.PDF:
        return wire.ImageContent(data=data, mime_type=shown)
    if kind.startswith("audio/"):
        return wire.AudioContent(data=data, mime_type=file.media_type)
    about: dict[str, Any] = {"uri": f"retinue://files/{file.file_id}/{quote(file.name)}", "mime_type": file.media_type}
    if kind.startswith("text/") or kind.endswith(("json", "xml", "yaml")):
        with contextlib.suppress(UnicodeDecodeError):
            return wire.EmbeddedResource(resource=wire.TextResourceContents(text=content.decode(), **about))
    return wire.EmbeddedResource(resource=wire.BlobResourceContents(blob=data, **about))
