name: Licence audit
goalTemplate: Check every installed distribution against the licence policy.
inputSchema:
  type: object
  properties:
    path: {type: string, description: A venv or a site-packages folder. Empty means the worker's own environment.}
    report: {type: string, minLength: 1, description: The file to write.}
  required: [path, report]
returnsSchema:
  type: object
  required: [summary, findings, report]
plannerConfig:
  strategy: linear
  maxSteps: 4
  plan:
    steps:
      - id: list
        action: tool_call
        phase: gather
        toolName: list_distributions
        args: {path: "{{path}}"}
      - id: review
        action: delegate
        phase: process
        agent: lead
        task: "Audit these distributions.\n{{steps.list}}"
        evidence: [{source_id: licence-policy, revision: r1}]
      - id: sign-off
        action: human_input
        phase: validate
        prompt: "{{steps.review.summary}}\nWrite the report to {{report}}?"
      - id: report
        action: tool_call
        phase: deliver
        toolName: write_report
        args: {file: "{{report}}", audit: "{{steps.review}}"}
