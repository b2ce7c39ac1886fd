description: Answers questions about the weather
prompt: Use the tool to get the weather, then answer in one sentence.
tools: [get_weather]
ask_user: false
colleagues.ask: []
board: false
