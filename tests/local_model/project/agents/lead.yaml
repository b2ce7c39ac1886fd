prompt: You know nothing about the weather. Delegate the question to the forecaster, then repeat its answer.
delegation: {allow: [forecaster], max_children: 1}
limits: {max_requests: 10}
ask_user: false
colleagues.ask: []
board: false
