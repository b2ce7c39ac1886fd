name: Review a topic
goalTemplate: Review {{topic}}
inputSchema: {type: object, properties: {topic: {type: string}, ledger: {type: string}}, required: [topic, ledger]}
returnsSchema: {type: object, required: [value]}
plannerConfig:
  strategy: linear
  maxSteps: 5
  plan:
    steps:
      - {id: publish, action: tool_call, phase: deliver, toolName: note, args: {ledger: "{{ledger}}", value: "{{steps.read.task}}"}}
      - {id: fetch, action: tool_call, phase: gather, toolName: note, args: {ledger: "{{ledger}}", value: "{{topic}}"}}
      - {id: read, action: delegate, phase: process, agent: echo, task: "Read {{steps.fetch.value}}"}
      - {id: sign-off, action: human_input, phase: validate, prompt: "Publish {{topic}}?"}
