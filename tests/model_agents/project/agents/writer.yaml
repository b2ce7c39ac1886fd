prompt: You are writer.
tools: [erase]
