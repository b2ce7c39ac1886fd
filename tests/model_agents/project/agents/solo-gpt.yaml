prompt: You are solo-gpt.
model: gpt
tools: [lookup]
delegation.allow: [worker]
