# The tests point every model at a scripted model server.
models:
  default: {provider: openai-compatible, model: one, base_url: "http://127.0.0.1:9/v1"}
  other: {provider: openai-compatible, model: two, base_url: "http://127.0.0.1:9/v1"}
