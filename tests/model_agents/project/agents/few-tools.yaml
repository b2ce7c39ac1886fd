prompt: You are few-tools.
tools: [lookup]
limits: {max_tool_calls: 2}
