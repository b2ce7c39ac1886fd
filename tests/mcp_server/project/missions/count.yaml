goal: Count
inputSchema:
  properties: {numbers: {type: array}, words: {type: array}}
  anyOf: [{required: [numbers]}, {required: [words]}]
planner:
  plan:
    steps:
      - {id: count, phase: deliver, action: delegate, agent: echo, task: Count, data: "{{numbers}}"}
