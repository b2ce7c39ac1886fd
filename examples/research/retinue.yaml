models:
  # To switch provider, replace this one line.
  default: {provider: openai-compatible, model: llama3.1, base_url: "http://127.0.0.1:11434/v1"}
  # default: {provider: openai, model: gpt-6.1-terra}           # Reads OPENAI_API_KEY.
  # default: {provider: anthropic, model: claude-haiku-4-5}     # Reads ANTHROPIC_API_KEY.

sources:
  - {source_id: standards, revision: r1, path: standards.md}

limits: {max_requests: 60, timeout: 30m}
