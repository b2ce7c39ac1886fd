prompt: You are hasty.
tools: [refund]
limits: {timeout: 2s}
