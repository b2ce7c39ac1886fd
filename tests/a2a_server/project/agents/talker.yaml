prompt: You are talker.
tools: [write]
