models:
  # To switch provider, replace this one line.
  default: {provider: openai-compatible, model: llama3.1, base_url: "http://127.0.0.1:11434/v1"}
  # default: {provider: openai, model: gpt-5-mini}              # Reads OPENAI_API_KEY.
  # default: {provider: anthropic, model: claude-haiku-4-5}     # Reads ANTHROPIC_API_KEY.

people: [support, manager]
groups: {leads: [manager]}

rules:
  - tool: refund
    when: {properties: {amount: {minimum: 100}}}
    action: ask
    to: [support]
    deadline: 4h
    escalation: [{at: 1h, to: [leads]}]
  - {tool: refund, when: {properties: {amount: {minimum: 1000}}}, action: deny}
