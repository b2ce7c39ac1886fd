people: {support: {}, manager: {}, intern: {role: approver}}
groups: {leads: [manager]}
rules:
  - {tool: refund, when: {properties: {amount: {minimum: 5000}}}, action: deny}
  - {tool: refund, when: {properties: {amount: {minimum: 500}}}, action: ask, to: [leads]}
models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:1/v1"}
