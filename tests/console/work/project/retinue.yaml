people:
  support: {role: approver}
  shop: {role: caller, agents: [talker]}
models:
  default: {provider: openai-compatible, model: priced, base_url: "http://127.0.0.1:1/v1", price: {input: 0.03, output: 0}}
  local: {provider: openai-compatible, model: priceless, base_url: "http://127.0.0.1:1/v1"}
schedules:
  nightly: {cron: "0 2 29 2 *", zone: Europe/Oslo, agent: echo, input: Review the day}
