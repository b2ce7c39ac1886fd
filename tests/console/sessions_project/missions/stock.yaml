goalTemplate: Count the stock.
plannerConfig:
  plan:
    steps:
      - {id: count, phase: deliver, action: tool_call, toolName: look_up, args: {}}
