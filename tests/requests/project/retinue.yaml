models:
  default: {provider: openai, model: scripted}
sources:
  - {source_id: policy, revision: r1, text: "Refunds up to 100."}
