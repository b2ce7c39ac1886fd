# The tests point this at a scripted model server.
models:
  default: {provider: openai-compatible, model: plain, base_url: "http://127.0.0.1:9/v1", price: {input: 1000, output: 2000}}
  local: {provider: openai-compatible, model: homegrown, base_url: "http://127.0.0.1:9/v1"}
