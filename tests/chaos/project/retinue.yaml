models:
  # A run points this at its scripted model server.
  default: {provider: openai-compatible, model: scripted, base_url: "http://127.0.0.1:8080/v1", concurrency: 40, rate: 30/s}
