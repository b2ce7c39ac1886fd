prompt: You are thrifty.
delegation.allow: [worker]
limits: {max_requests: 1}
