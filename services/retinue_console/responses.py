"""JSON replies, and the HTTP status of each refusal."""

from http import HTTPStatus

import msgspec
from starlette.responses import Response

from retinue_console.gateway import NotSignedIn
from retinue_proto.api import ErrorReply
from retinue_proto.base import RetinueError

JSON = "application/json"
BYTES = "application/octet-stream"  # For every file. Under its own type, a browser might run it as a page.
_STATUSES = {
    "forbidden": HTTPStatus.FORBIDDEN,
    "missing": HTTPStatus.NOT_FOUND,
    "unknown_session": HTTPStatus.NOT_FOUND,
    "unknown_task": HTTPStatus.NOT_FOUND,
    "unknown_thread": HTTPStatus.NOT_FOUND,
    "unknown_schedule": HTTPStatus.NOT_FOUND,
    "unknown_agent": HTTPStatus.NOT_FOUND,
    "unknown_mission": HTTPStatus.NOT_FOUND,
    "busy": HTTPStatus.CONFLICT,
    "closed": HTTPStatus.CONFLICT,
    "timeout": HTTPStatus.REQUEST_TIMEOUT,
    "conflict": HTTPStatus.CONFLICT,
    "already_decided": HTTPStatus.CONFLICT,
    "expired": HTTPStatus.CONFLICT,
    "withdrawn": HTTPStatus.CONFLICT,
    "pruned": HTTPStatus.GONE,
    "oversized": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "too_many": HTTPStatus.TOO_MANY_REQUESTS,
    "internal": HTTPStatus.INTERNAL_SERVER_ERROR,
    "overloaded": HTTPStatus.SERVICE_UNAVAILABLE,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}


class TooMany(RetinueError):
    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__("too_many", message)
        self.retry_after = retry_after


def reply(content: object, status: int = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(content), status, media_type=JSON)


def refusal(error: RetinueError) -> Response:
    response = reply(ErrorReply(error.problem), _STATUSES.get(error.code, HTTPStatus.BAD_REQUEST))
    if isinstance(error, NotSignedIn):
        response.status_code = HTTPStatus.UNAUTHORIZED
        response.headers["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, TooMany):
        response.headers["Retry-After"] = str(error.retry_after)
    return response
