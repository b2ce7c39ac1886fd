people: {support: {}}
sources:
  - {source_id: policy, revision: r1, text: Be kind.}
models:
  default: {provider: openai-compatible, model: none, base_url: "http://127.0.0.1:1/v1"}
schedules:
  leap: {cron: "0 0 29 2 *", agent: echo, input: Leap day}
