people: {support: {}}
sources:
  - {source_id: policy, revision: r1, text: Be kind.}
