name: Review
goalTemplate: Review {{topic}}
inputSchema: {type: object, properties: {topic: {type: string}}}
policyConfig: {guardrails: [pii], memory: {consistency: live}}
plannerConfig:
  plan:
    steps:
      - {id: think, phase: process, action: reasoning, description: "Think about {{topic}}"}
      - {id: file, phase: deliver, action: tool_call, toolName: note, args: {text: "{{steps.think}}"}}
anchors:
  - id: sign-off
    node: {type: human, executorConfig: {prompt: "File it?", deadline: 720h}}
    constraints: {after: think}
