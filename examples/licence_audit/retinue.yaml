sources:
  - {source_id: licence-policy, revision: r1, path: policy.toml}
limits:
  delegation_max_bytes: 524288  # The lead's brief names every distribution.
