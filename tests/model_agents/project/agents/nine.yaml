prompt: You are nine.
delegation.allow: [worker]
limits: {max_requests: 9}
