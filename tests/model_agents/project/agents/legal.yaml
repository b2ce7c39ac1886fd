prompt: You are legal.
tools: [lookup]
