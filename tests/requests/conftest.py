import contextlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from retinue_core.catalog.catalogs import Catalogs
from support.system import BreakableSystem


@pytest.fixture(scope="session")
def system(shared_server):
    with BreakableSystem(Path(__file__).parent / "project", model_server=shared_server, console=True) as running:
        yield running


@pytest.fixture
def deployed(stores):
    """For the length of a block, one definition has other fields."""

    @contextlib.asynccontextmanager
    async def deployed(section, name, **fields):
        catalogs = Catalogs(stores)
        _, catalog = await catalogs.current()
        entries = getattr(catalog, section)
        await catalogs.publish(replace(catalog, **{section: entries | {name: replace(entries[name], **fields)}}))
        try:
            yield
        finally:
            await catalogs.publish(catalog)

    return deployed
