"""A worker imports its providers' libraries on a thread, while other tasks go on."""

import subprocess
import sys

PROGRAM = """
import asyncio, sys
from retinue_proto.catalog import Model
from retinue_worker.llm.providers import pool

assert "httpx" not in sys.modules
pool._open = lambda *_: hasattr(sys.modules.get("httpx"), "Timeout")
print(asyncio.run(pool.Providers().endpoint(Model("openai-compatible", "m", base_url="http://127.0.0.1:9/v1"))))
"""


def test_httpx_is_whole_before_that_thread_starts():
    """The openai package reads it from `sys.modules`, so an agent's own client failed while it was half imported."""
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "True\n"
