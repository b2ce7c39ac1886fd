"""Run the MCP conformance suite against a real system. It needs `npx`, with Node 22."""

import asyncio
import json
import shutil
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse

from retinue.testing import System
from retinue_core.service.http import serving

SUITE = "@modelcontextprotocol/conformance@0.1.16"
# docs/mcp-server.md says why the others do not apply.
SCENARIOS = (
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "tools-call-elicitation",
    "json-schema-2020-12",
    "server-sse-polling",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
)


def signing_in(console, token):
    """The suite cannot send a token. This proxy adds one, and passes on all else, the Host header too."""

    async def proxy(scope, receive, send):
        request = Request(scope, receive)
        headers = [*request.headers.raw, (b"authorization", f"Bearer {token}".encode())]
        target = f"{scope['path']}?{scope['query_string'].decode()}"
        passed = console.build_request(request.method, target, headers=headers, content=await request.body())
        reply = await console.send(passed, stream=True)
        response = StreamingResponse(reply.aiter_raw(), reply.status_code, reply.headers)
        response.background = BackgroundTask(reply.aclose)
        await response(scope, receive, send)

    return proxy


async def passes(scenario, url):
    """A warning counts as a failure, and so does a scenario that checked nothing."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["npx", "--yes", SUITE, "server", "--url", url, "--scenario", scenario, "--output-dir", folder]
        suite = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        output, _ = await suite.communicate()
        checks = [check for path in Path(folder).glob("*/checks.json") for check in json.loads(path.read_text())]
    counts = Counter(check["status"] for check in checks if check["status"] != "INFO")
    has_passed = suite.returncode == 0 and counts.keys() == {"SUCCESS"}
    print(f"{'ok' if has_passed else 'FAILED':7}{scenario} {dict(counts)}", flush=True)
    if not has_passed:
        print(output.decode())
    return has_passed


async def main(system, scenarios):
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp?wait=5"
    async with (
        httpx2.AsyncClient(base_url=system.runtime.http_url, trust_env=False, timeout=60) as console,
        serving(signing_in(console, system.token("owner")), listener),
    ):
        passed = sum([await passes(scenario, url) for scenario in scenarios])
    print(f"{passed} of {len(scenarios)} scenarios passed.")
    return passed == len(scenarios)


if not shutil.which("npx"):
    sys.exit("The conformance suite needs `npx` on the PATH, with Node 22.")
with System(Path(__file__).parent / "project", console=True, env={"PYTHONDONTWRITEBYTECODE": "1"}) as running:
    sys.exit(not asyncio.run(main(running, sys.argv[1:] or SCENARIOS)))
