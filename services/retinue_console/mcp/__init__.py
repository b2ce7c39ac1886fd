"""The MCP server: a tool for each exposed agent and mission. All its modules but `refusals` need the extra `mcp`."""
