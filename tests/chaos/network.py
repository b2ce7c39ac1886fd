"""The links between a cluster's members. Each is a proxy, which a fault at either end can cut or delay."""

import contextlib
from dataclasses import dataclass, field

from retinue.testing.proxy import Proxy


@dataclass(eq=False)
class Link:
    """From `caller` to `callee`, by their names."""

    caller: str
    callee: str
    proxy: Proxy
    cuts: int = field(default=0, init=False)


@contextlib.contextmanager
def cut(links, *, resets=False):
    """Neither side is told. Afterwards what was held arrives late, or with `resets` is lost with its connection."""
    for link in links:
        link.cuts += 1
        link.proxy.cut()
    try:
        yield
    finally:
        for link in links:
            link.cuts -= 1
            if resets:
                link.proxy.reset()
            if not link.cuts:
                link.proxy.heal()


@contextlib.contextmanager
def delayed(links, seconds):
    for link in links:
        link.proxy.delay += seconds
    try:
        yield
    finally:
        for link in links:
            link.proxy.delay = max(0.0, round(link.proxy.delay - seconds, 9))
