# The tests point every model at a scripted model server.
models:
  default: {provider: openai-compatible, model: plain, base_url: "http://127.0.0.1:9/v1"}
  claude: {provider: anthropic, model: claude, base_url: "http://127.0.0.1:9"}
rules:
  - {tool: erase, action: deny}
