goal: Label {{title}}
inputSchema:
  type: object
  properties: {title: {type: string}, copies: {type: integer, default: 1}}
  required: [title]
planner:
  plan:
    steps:
      - {id: write, action: tool_call, phase: deliver, toolName: write, args: {title: "{{title}}"}}
