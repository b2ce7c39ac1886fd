"""How a command reaches a running system."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.settings import Settings


@asynccontextmanager
async def open_stores(settings: Settings) -> AsyncIterator[Stores]:
    bus = await Bus.connect(settings, name="cli")
    try:
        yield await Stores.open(bus, settings.partitions)
    finally:
        await bus.close()


def without_credentials(urls: str) -> str:
    return re.sub(r"[^/,]*@", "", urls)
