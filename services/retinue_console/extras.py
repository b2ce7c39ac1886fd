"""A protocol's server that needs an optional extra. Its SDK is slow to import, so that waits for the first request."""

import asyncio
import importlib
from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError


class Extra:
    """`retinue_console.<extra>.app.build` makes the server. Wrap this in `Door.guarding`."""

    def __init__(self, extra: str, settings: Settings) -> None:
        self._extra, self._settings = extra, settings
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            build = await asyncio.to_thread(self._import)
            self._app = self._app or build(self._settings)
        await self._app(scope, receive, send)

    def _import(self) -> Callable[[Settings], ASGIApp]:
        try:
            return importlib.import_module(f"retinue_console.{self._extra}.app").build  # type: ignore[no-any-return]
        except ModuleNotFoundError:
            fix = f"Run `pip install 'retinue[{self._extra}]'` where the console runs."
            raise RetinueError("missing", f"/{self._extra} needs the extra `{self._extra}`. {fix}") from None
