models:
  # A session pins its models, so the address of the scripted model server comes from OPENAI_BASE_URL.
  default: {provider: openai, model: scripted, concurrency: 4}
  small: {provider: openai, model: scripted, context_window: 8000}
sources:
  - {source_id: policy, revision: r1, text: Be fair.}
people:
  support: {}
  manager: {role: approver}
  shop: {role: caller, agents: [keeper]}
rules:
  - {tool: wire, when: {properties: {amount: {minimum: 100}}}, action: ask, to: [manager], deadline: 720h}
schedules:
  yearly: {cron: "0 0 1 7 *", agent: single, input: Go, overlap: queue, catch_up: 0}
