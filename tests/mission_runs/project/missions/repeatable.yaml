goalTemplate: Wait at a gate
inputSchema: {properties: {ledger: {type: string}}, required: [ledger]}
plannerConfig:
  plan:
    steps:
      - id: slow
        action: tool_call
        phase: process
        toolName: effect
        args: {ledger: "{{ledger}}", value: slow, gate: "{{ledger}}"}
        timeout: 100
        retryPolicy: {maxAttempts: 2}
        effectClass: read
