people:
  support: {role: approver}
  shop: {role: caller, agents: [clerk, talker, echo, asker, maker, shop/failer, payer, hidden, label], rate: 1000/s}
  rival: {role: caller, agents: [talker, echo, asker, maker, label], rate: 1000/s}
expose: [clerk, talker, echo, asker, maker, shop/failer, payer, label]
models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:1/v1"}
