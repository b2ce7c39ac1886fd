models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:9/v1"}
schedules:
  tick: {every: 1s, agent: echo, input: Tick, labels: {team: ops}}
  yearly: {cron: "0 2 1 6 *", zone: Europe/Oslo, agent: waiter, input: go}
