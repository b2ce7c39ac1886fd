# yaml-language-server: $schema=../schemas/mission.schema.json
# retinue run welcome --input '{"who": "world"}'
name: Welcome somebody
goalTemplate: Welcome {{who}}
inputSchema: {type: object, properties: {who: {type: string}}, required: [who]}
plannerConfig:
  plan:
    steps:
      - {id: greet, phase: process, action: delegate, agent: greeter, task: "{{who}}"}
      - {id: announce, phase: deliver, action: tool_call, toolName: publish, args: {text: "{{steps.greet}}"}}
