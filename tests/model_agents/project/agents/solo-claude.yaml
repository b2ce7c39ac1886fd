prompt: You are solo-claude.
model: claude
tools: [lookup]
delegation.allow: [worker]
