prompt: You are closer.
tools: [look]
