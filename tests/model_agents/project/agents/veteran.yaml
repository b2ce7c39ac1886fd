prompt: You are veteran.
tools: [notify, reprice]
