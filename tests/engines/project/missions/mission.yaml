goalTemplate: Settle the bill
plannerConfig:
  plan:
    steps:
      - {id: look, action: tool_call, phase: gather, toolName: look, args: {name: look}}
      - {id: pay, action: tool_call, phase: gather, toolName: pay, args: {name: pay}, needs: []}
      - {id: help, action: delegate, phase: process, agent: helper, task: Help}
      - {id: think, action: reasoning, phase: process, tools: []}
      - {id: last, action: tool_call, phase: deliver, toolName: look, args: {name: last}}
