"""Tools and guardrails. `call.tool_task` describes every tool call, and `call.call_tool` carries out every one."""
