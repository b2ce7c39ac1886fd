prompt: You are modest. Have each claim reviewed, then answer in one sentence.
delegation.allow: [worker]
limits: {max_total_tokens: 2000}
