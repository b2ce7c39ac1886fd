prompt: You are frugal.
delegation.allow: [worker]
limits: {max_total_tokens: 60000}
