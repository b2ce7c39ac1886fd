name: Fulfil an order
goalTemplate: Fulfil {{order}}
inputSchema: {type: object, properties: {order: {type: string}}, required: [order]}
plannerConfig:
  plan:
    steps:
      - {id: reserve, phase: gather, action: tool_call, toolName: reserve, args: {order: "{{order}}"}}
      - {id: ship, phase: gather, action: delegate, agent: packer, task: "{{order}}", needs: []}
      - {id: note, phase: process, action: reasoning, instructions: "Write a note on {{order}}.", tools: []}
      - {id: charge, phase: deliver, action: tool_call, toolName: charge, args: {order: "{{order}}"}}
      - id: collect
        phase: deliver
        action: tool_call
        toolName: collect
        args: {results: ["{{steps.reserve}}", "{{steps.ship}}", "{{steps.charge}}"]}
