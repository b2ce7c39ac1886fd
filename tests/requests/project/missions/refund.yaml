goalTemplate: Refund {{amount}}
inputSchema: {properties: {gate: {type: string}, amount: {type: integer}}, required: [gate, amount]}
plannerConfig:
  plan:
    steps:
      - {id: check, action: tool_call, phase: deliver, toolName: check, args: {gate: "{{gate}}", amount: "{{amount}}"}}
