"""A question as an elicitation, and the client's response as its answer."""

from typing import Any

import mcp_types as wire

from retinue_console import conversations
from retinue_console.gateway import Visitor
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError

_FORM = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}


def shows_forms(capabilities: Any) -> bool:
    """Of a client's capabilities as it sent them. Elicitation with no mode is by forms."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def elicitation_of(question: OpenRequest) -> wire.ElicitRequest:
    return wire.ElicitRequest(
        params=wire.ElicitRequestFormParams(message=question.question or "", requested_schema=_FORM)
    )


async def take_response(visitor: Visitor, session: str, question: str, response: object) -> bool:
    """False if the user closed the form, which leaves the question open."""
    if not isinstance(response, wire.ElicitResult) or not (question.isdecimal() and len(question) < 20):
        raise RetinueError("invalid", "That is no response to a question of this server's.")
    if response.action == "cancel":
        return False
    answer = (response.content or {}).get("answer") if response.action == "accept" else None
    if answer is None and response.action == "accept":
        raise RetinueError("invalid", f"The form's `answer` is missing, so question {question} is still open.")
    await conversations.answer(visitor, session, int(question), answer)
    return True
