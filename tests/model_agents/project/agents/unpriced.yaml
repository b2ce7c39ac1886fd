prompt: You are unpriced.
model: gpt
limits: {max_cost_usd: 1}
