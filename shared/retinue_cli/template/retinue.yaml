# yaml-language-server: $schema=schemas/project.schema.json
models:
  # Only agents/writer.yaml calls a model. Keep one of these lines.
  default: {provider: openai, model: gpt-6.1-terra}         # Reads OPENAI_API_KEY.
  # default: {provider: anthropic, model: claude-haiku-4-5} # Reads ANTHROPIC_API_KEY.
  # default: {provider: openai-compatible, model: llama3.1, base_url: "http://127.0.0.1:11434/v1"}

# A mission that comes with its request could call any tool.
inline_missions: false
