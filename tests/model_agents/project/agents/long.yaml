prompt: You are long.
tools: [big]
limits: {max_requests: 300, delegation_max_bytes: 1000000}
