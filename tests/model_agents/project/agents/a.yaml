prompt: You are a.
tools: [ask_colleague, ask_user]
colleagues.max_questions: 6
