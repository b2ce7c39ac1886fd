prompt: You are clerk.
tools: [look_up]
