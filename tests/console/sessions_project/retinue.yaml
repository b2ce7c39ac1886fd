people: [support]
rules:
  - {tool: pay, when: {properties: {amount: {minimum: 5000}}}, action: deny}
models:
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:1/v1"}
  cheap: {provider: openai-compatible, model: cheap, base_url: "http://127.0.0.1:1/v1", price: {input: 1, output: 1}}
