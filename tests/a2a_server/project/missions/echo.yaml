goal: Have the name of an agent
planner:
  plan:
    steps:
      - {id: write, action: tool_call, phase: deliver, toolName: write, args: {title: echo}}
