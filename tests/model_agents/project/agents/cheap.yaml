prompt: You are cheap.
tools: [lookup]
limits: {max_cost_usd: 5}
