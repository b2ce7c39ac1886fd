# retinue run briefing --input '{"topic": "lost or repeated work"}' --project examples/research
name: Incident briefing
goalTemplate: Write a briefing of one page on what our incident notes say about {{topic}}.
inputSchema:
  type: object
  properties:
    topic: {type: string, minLength: 1}
  required: [topic]
plannerConfig:
  style: research
anchors:
  # The steps that write the briefing see only what this leaves of the research.
  - id: redact
    node:
      type: guardrail
      executorConfig: {guardrailIds: [pii, secrets], onViolation: sanitize}
    constraints: {phase: validate}
  - id: check-findings
    node:
      type: human
      executorConfig: {prompt: "Are these findings on {{topic}} fit to write up?", deadline: 20m}
    constraints: {after: redact}
  # They can still search the notes, so the briefing itself is redacted too.
  - id: redact-briefing
    node:
      type: guardrail
      executorConfig: {guardrailIds: [pii, secrets], onViolation: sanitize}
