- id: harness-check
  name: harness check
  description: Look for damage, secrets and protocol mistakes in cassettes.
  entry: harness check
  language: python
  files: (^|/)cassettes/.*\.json(\.rejected)?$
