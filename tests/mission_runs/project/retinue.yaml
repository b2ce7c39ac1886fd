# The tests point every model at a scripted model server.
models:
  default: {provider: openai-compatible, model: plain, base_url: "http://127.0.0.1:9/v1"}
  big: {provider: openai-compatible, model: large, base_url: "http://127.0.0.1:9/v1"}
people: [editor]
rules:
  - {tool: effect, when: {properties: {value: {const: forbidden}}, required: [value]}, action: deny}
  - {tool: effect, agent: "*.careful", action: ask}
