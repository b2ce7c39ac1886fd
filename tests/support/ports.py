"""Ports for the servers that tests start."""

import atexit
import contextlib

from retinue_cli.supervisor.claims import claim_port

_claims = contextlib.ExitStack()
atexit.register(_claims.close)


def reserve_port():
    """It stays claimed until the tests end, so that nothing else is given it while its server starts or restarts."""
    return _claims.enter_context(claim_port("127.0.0.1", 0, ""))
