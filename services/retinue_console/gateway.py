"""The console's one connection to the system, and a client on it for each person who is signed in."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from retinue import Client
from retinue.client import Brief
from retinue.uploads import Uploads
from retinue.watch import Watch
from retinue_console import access
from retinue_proto import api, verbs
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File, check_size
from retinue_proto.streams import StreamEvent
from retinue_proto.verbs import Reply, Request, Verb


class NotSignedIn(RetinueError):
    """Tells a bad token from a person who may not do something, which have the same code."""

    def __init__(self, message: str) -> None:
        super().__init__("forbidden", message)


class Gateway(Client):
    """It never acts as a person of its own."""

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_connected

    async def until_closed(self) -> None:
        await self._bus.closed.wait()

    async def identify(self, token: str) -> "Visitor":
        """Never cached, so a revoked token or a changed role counts on its next use."""
        try:
            return Visitor(self, await self._ask(verbs.TOKEN_CHECK, api.TokenRequest(token)), token)
        except RetinueError as error:
            if error.code == "forbidden":
                raise NotSignedIn(error.message) from None
            raise


class Visitor(Client):
    """A client that acts as one person, within their role. It is connected already."""

    _MAY_HOLD_FILES = ()  # A File in this process's memory may be another person's. Use `put_bytes`.

    def __init__(self, gateway: Gateway, identity: api.Identity, token: str) -> None:
        vars(self).update(vars(gateway))
        self.identity, self.person, self.token = identity, identity.person, token
        self._settings = msgspec.structs.replace(gateway._settings, token=token)
        self._unchecked = super()._call

    def own_session(self, session: str) -> str:
        """The id under which the system has a session that this person names so."""
        return access.own_session(self.identity, session)

    async def relay(self, verb: Verb[Request, Reply], request: Request, headers: dict[str, str] | None = None) -> bytes:
        """The verb's reply, as JSON."""
        return await self._call(verb, request, headers)

    async def put_bytes(self, content: bytes, name: str, media_type: str | None) -> api.FileStored:
        async def put(request: api.PutFileRequest) -> api.FileStored:
            return msgspec.json.decode(await self._unchecked(verbs.FILES_PUT, request), type=api.FileStored)

        access.check_verb(self.identity, verbs.FILES_PUT)
        File.from_bytes(b"", name, media_type)  # A bad name or size is refused before any part is sent.
        check_size(len(content), name)
        return await Uploads(put, lambda: self._bus.max_body).send(content, name, media_type)

    # These listen to a session's broadcasts, which pass no check. So a checked call comes first.

    async def result(self, session: str) -> api.Result:
        return await super().result((await self.get(session)).session)

    async def stream(self, session: str) -> AsyncGenerator[StreamEvent, None]:
        async with contextlib.aclosing(super().stream((await self.get(session)).session)) as events:
            async for event in events:
                yield event

    def watch(self, session: str) -> Watch:
        return super().watch(self.own_session(session))

    async def run(self, agent: str, brief: Brief, **options: Any) -> api.Result:
        return await self.result(await self.delegate(agent, brief, **options))

    async def _call(self, verb: Verb[Request, Reply], request: Request, headers: dict[str, str] | None = None) -> bytes:
        admitted = await access.admit(self.identity, self.token, verb, request, self._unchecked)
        return access.shown(self.identity, verb, await self._unchecked(verb, admitted, headers))
