people: [support, manager, intern]
groups: {leads: [manager]}
rules:
  - {tool: refund, when: {properties: {amount: {minimum: 5000}}}, action: deny}
models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:1/v1"}
