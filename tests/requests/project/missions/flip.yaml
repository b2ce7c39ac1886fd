goalTemplate: Reverse a file
inputSchema: {properties: {scan: {type: object}}}
plannerConfig:
  plan:
    steps:
      - {id: flip, action: tool_call, phase: deliver, toolName: reverse, args: {file: "{{scan}}"}}
