# Without the example, a small model fills in every optional argument, and invents sources for `evidence`.
prompt: |
  You know nothing about the weather. Delegate the question to the forecaster, then repeat its answer.
  Example: {"tool": "delegate", "arguments": {"agent": "forecaster", "task": "What is the weather in Rome?"}}
delegation: {allow: [forecaster], max_children: 1}
limits: {max_requests: 10}
ask_user: false
colleagues.ask: []
board: false
