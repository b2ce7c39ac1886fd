"""Fixtures for any folder whose conftest defines `system`."""

import uuid

import pytest

from support.plain import connect


@pytest.fixture
async def client(system):
    async with system.client() as connected:
        yield connected


@pytest.fixture
async def plain(system):
    async with connect(system.runtime.nats_url) as connected:
        yield connected


@pytest.fixture
def name():
    """A session id, and the name of that session's ledger and gate."""
    return f"t{uuid.uuid4().hex[:10]}"
