"""The worker's connections to MCP servers. The `mcp` package is optional and slow to import, so it is loaded late."""

import asyncio
import contextlib
import functools
from pathlib import Path

from msgspec.structs import replace

from retinue_core.bounds.processes import off_the_loop
from retinue_core.formats.values import encode, from_json
from retinue_core.schemas.validation import check_schema, schema_defect
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import McpServer, Schema, Tool
from retinue_proto.conversation import ToolOffer
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job
from retinue_worker.tools.invocation import Invocation
from retinue_worker.tools.mcp.connection import Connection


class McpClients:
    """One for each worker. `directory` is where `command` servers run."""

    def __init__(self, directory: str | Path) -> None:
        self._directory = Path(directory)
        # Sessions pin their definitions, so one name can stand for two servers at once.
        self._connections: dict[tuple[str, McpServer], Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self, name: str, server: McpServer) -> Connection:
        """A connection whose server has answered just now. Raises `mcp_unavailable`.

        Asking first tells a server that died while idle from one that died in a call, which may need a person.
        """
        kept = self._connections.get((name, server))
        if kept and kept.is_settled.is_set() and await kept.refresh():
            return kept
        connection = self._connections.get((name, server))
        if connection is None or connection.is_retired:
            connection = self._connections[name, server] = Connection(name, server, self._directory)
            task = asyncio.create_task(connection.run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        await connection.is_settled.wait()
        if connection.is_retired:
            raise connection.why_unavailable()
        return connection

    async def tool(self, name: str, server: McpServer, tool_name: str) -> ToolOffer:
        connection = self._connections.get((name, server))
        if connection is None or connection.is_retired or tool_name not in connection.tools:
            connection = await self.connect(name, server)
        return connection.offer(tool_name)

    async def close(self) -> None:
        self._connections.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def prepare_mcp_call(job: Job, tool: Tool) -> Invocation:
    assert tool.server
    args = await job.load(job.spec.input)
    await job.prepare_call()
    connection = await job.client(McpClients).connect(tool.server, job.catalog.mcp_servers[tool.server])
    name = tool.server_name or tool.name
    if problems := await _problems(connection.offer(name).parameters, args):
        raise RetinueError("invalid", f"The arguments do not fit {tool.name}: {'; '.join(problems)}")

    async def invoke() -> Outcome:
        content = await connection.call(name, args)
        outcome = await outcomes.completed(job, content.whole if tool.whole_result else content.result)
        if outcome.error is None and content.whole is not content.result and not tool.whole_result:
            with contextlib.suppress(RetinueError):  # It is too large, though the result alone was not.
                return replace(outcome, shown=await job.store(content.whole, "The result"))
        return outcome

    return invoke


async def _problems(schema: Schema, args: object) -> list[str]:
    """How the arguments miss the schema. The server judges a schema that our validator cannot, or not in time."""
    with contextlib.suppress(RetinueError, RuntimeError, ValueError):
        if problems := await check_schema(schema, args):
            is_sound = await off_the_loop(_is_sound, encode(schema))
            return problems if is_sound else []
    return []


@functools.lru_cache(256)
def _is_sound(schema: bytes) -> bool:
    return schema_defect(from_json(schema)) is None
