goalTemplate: Record {{value}}
inputSchema: {properties: {ledger: {type: string}, value: {type: string}}, required: [ledger, value]}
plannerConfig:
  plan:
    steps:
      - {id: inner, action: tool_call, phase: deliver, toolName: effect, args: {ledger: "{{ledger}}", value: "{{value}}"}}
