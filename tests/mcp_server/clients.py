"""The official MCP client, in the newest version of the protocol and in the last that has a handshake."""

import contextlib

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

NEWEST, HANDSHAKE = "2026-07-28", "2025-11-25"
each_version = pytest.mark.parametrize("version", [NEWEST, HANDSHAKE])


def http_client(token, **options):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    return httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60, **options)


@contextlib.asynccontextmanager
async def connected(url, token, version, user=None, before_request=()):
    """`user` answers elicitations. Without one, the client says that it cannot show any."""
    async with (
        http_client(token, event_hooks={"request": list(before_request)}) as http,
        Client(
            streamable_http_client(url, http_client=http),
            mode="auto" if version == NEWEST else "legacy",
            elicitation_callback=user,
        ) as client,
    ):
        assert client.protocol_version == version
        yield client


class User:
    def __init__(self, answer=None, action="accept"):
        self.asked, self._result = [], ElicitResult(action=action, content=answer and {"answer": answer})

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return self._result


class Progress(list):
    """The messages of a call's progress notifications."""

    async def __call__(self, progress, total, message):
        self.append(message)

    @property
    def session(self):
        return self[0].split()[1] if self else None
