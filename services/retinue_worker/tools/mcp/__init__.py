"""The worker's connections to MCP servers. The `mcp` package is optional and slow to import, so it is loaded late."""

import asyncio
from pathlib import Path

from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import McpServer, Tool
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
        """One that has answered just now. Raises `mcp_unavailable`.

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
            raise RetinueError("mcp_unavailable", connection.failure)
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
    if problems := schema_problems(connection.offer(tool.name).parameters, args):
        raise RetinueError("invalid", f"The arguments do not fit {tool.name}: {'; '.join(problems)}")

    async def invoke() -> Outcome:
        return await outcomes.completed(job, await connection.call(tool.name, args))

    return invoke
