name: greet
goalTemplate: Greet
plannerConfig:
  plan:
    steps:
      - {id: greet, phase: deliver, action: delegate, agent: echo, task: Hello}
