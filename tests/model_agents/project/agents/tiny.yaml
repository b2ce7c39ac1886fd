prompt: You are tiny.
ask_user: false
limits: {max_total_tokens: 500}
