name: Greet somebody
goalTemplate: Greet {{who}}
inputSchema: {type: object, properties: {who: {type: string}}, required: [who]}
plannerConfig:
  plan:
    steps:
      - {id: hello, action: delegate, phase: deliver, agent: echo, task: "Hello, {{who}}"}
