prompt: You are clerk.
tools: [sign, check]
