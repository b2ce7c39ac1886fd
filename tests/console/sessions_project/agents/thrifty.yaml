prompt: You are thrifty.
model: cheap
