"""The console's one connection to the system, shared by everyone who is signed in."""

from dataclasses import dataclass, field

from retinue import Client
from retinue_proto.api import FileStored, TokenRequest
from retinue_proto.base import RetinueError
from retinue_proto.verbs import TOKEN_CHECK, Reply, Request, Verb


class NotSignedIn(RetinueError):
    """Tells a bad token from a person who may not do something, which have the same code."""

    def __init__(self, message: str) -> None:
        super().__init__("forbidden", message)


@dataclass(frozen=True)
class Caller:
    person: str
    token: str = field(repr=False)


class Gateway(Client):
    """It never acts as a person of its own: a request that needs a token carries its caller's."""

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_connected

    async def until_closed(self) -> None:
        await self._bus.closed.wait()

    async def relay(self, verb: Verb[Request, Reply], request: Request) -> bytes:
        """The verb's reply, as it came."""
        return await self._call(verb, request)

    async def put_bytes(self, content: bytes, name: str, media_type: str | None) -> FileStored:
        return await self._uploads.send(content, name, media_type)

    async def identify(self, token: str) -> Caller:
        """Never cached, so a revoked token fails on its next use."""
        try:
            return Caller((await self._ask(TOKEN_CHECK, TokenRequest(token))).person, token)
        except RetinueError as error:
            if error.code == "forbidden":
                raise NotSignedIn(error.message) from None
            raise
