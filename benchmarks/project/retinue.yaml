models:
  # The benchmark points this at a scripted model server.
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:8080/v1"}
