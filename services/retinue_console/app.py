"""Which path leads where."""

import mimetypes
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from retinue_console.door import Door
from retinue_console.endpoints import Endpoints
from retinue_console.extras import Extra
from retinue_console.guards import Guards
from retinue_console.mcp.refusals import RpcRefusals
from retinue_console.responses import refusal, reply
from retinue_core.config.settings import Settings
from retinue_core.service.system_health import PATHS, SystemHealth
from retinue_proto.api import ErrorReply
from retinue_proto.base import Problem, RetinueError


def build_app(settings: Settings, door: Door, health: SystemHealth) -> ASGIApp:
    async def tell_health(request: Request) -> Response:
        status, content = await health.answer(request.scope["path"])
        return reply(content, status)

    # A browser runs a module only under this type, and some machines map the suffix to another.
    mimetypes.add_type("text/javascript", ".js")
    routes = [
        *(Route(path, tell_health) for path in PATHS),
        Route("/openapi.json", lambda _: FileResponse(str(files("retinue_proto") / "schemas/openapi.json"))),
        Mount("/api", Router(Endpoints(door).routes(), redirect_slashes=False)),
        Route("/mcp", RpcRefusals(door.guarding(Extra("mcp", settings)))),
        Mount("/a2a", door.guarding(Extra("a2a", settings))),
        Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
    ]
    handlers = {RetinueError: _refuse, HTTPException: _refuse}
    return Guards(Starlette(routes=routes, exception_handlers=handlers), settings)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RetinueError):
        return refusal(error)
    assert isinstance(error, HTTPException)
    code = "missing" if error.status_code == HTTPStatus.NOT_FOUND else "invalid"
    message = f"{request.method} {request.scope['path'][:200]}: {error.detail}. A read is a GET, and an action a POST."
    response = reply(ErrorReply(Problem(code, message)), error.status_code)
    response.headers.update(error.headers or {})
    return response
