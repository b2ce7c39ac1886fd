goal: Greet {{who}}
input:
  who: {type: string, required: true}
returns:
  task: {type: string, required: true}
planner:
  plan:
    steps:
      - {id: greet, phase: deliver, action: delegate, agent: echo, task: "Hello {{who}}"}
