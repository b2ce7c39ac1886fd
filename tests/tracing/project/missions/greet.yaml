name: Greet
goalTemplate: Say hello
plannerConfig:
  plan:
    steps:
      - {id: hello, action: delegate, phase: deliver, agent: echo, task: Hello}
