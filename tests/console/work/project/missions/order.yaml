goalTemplate: Check order {{order}}
inputSchema:
  type: object
  properties:
    order: {type: string, pattern: "^A-", description: As on the invoice.}
    account: {type: integer}
    scan: {type: object}
  required: [order, account]
plannerConfig:
  plan:
    steps:
      - {id: check, action: delegate, phase: deliver, agent: echo, task: "{{order}}"}
