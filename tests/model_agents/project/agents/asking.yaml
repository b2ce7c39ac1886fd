prompt: You are asking.
tools: [lookup]
limits: {max_requests: 1, on_exceed: ask}
