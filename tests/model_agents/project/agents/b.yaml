prompt: You are b.
model: claude
tools: [ask_colleague, ask_user]
