prompt: You are talker.
tools: [write]
handoffs: [clerk]
delegation: {allow: [clerk]}
