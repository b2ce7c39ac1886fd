models:
  # A session pins its models, so the address of the scripted model server comes from OPENAI_BASE_URL.
  default: {provider: openai, model: scripted}
sources:
  - {source_id: policy, revision: r1, text: Be fair.}
people: {support: {}}
