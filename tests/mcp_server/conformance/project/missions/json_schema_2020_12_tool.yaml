goal: Some text
inputSchema:
  $schema: https://json-schema.org/draft/2020-12/schema
  type: object
  $defs:
    address: {type: object, properties: {street: {type: string}, city: {type: string}}}
  properties:
    name: {type: string}
    address: {$ref: "#/$defs/address"}
  additionalProperties: false
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: parrot}]}}
