prompt: You are tiny.
limits: {max_total_tokens: 500}
