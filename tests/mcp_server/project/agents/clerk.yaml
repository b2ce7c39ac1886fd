prompt: You are clerk.
tools: [refund]
