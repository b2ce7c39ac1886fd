people:
  shop: {role: caller, agents: [clerk, echo, asker, maker, internal], context: {tenant: shop}, rate: 10000/s}
  rival: {role: caller, agents: [echo, maker], rate: 10000/s}
  support: {role: approver}
expose: [clerk, judge, echo, asker, maker, broken, größe, retinue_abort, greet, count]
models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:1/v1"}
