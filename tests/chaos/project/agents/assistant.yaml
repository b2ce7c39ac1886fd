name: assistant
description: Sees an order through.
prompt: Reserve and ship the order, then charge for it. Answer with what each call gave.
tools: [reserve, ship, charge]
output_schema: {type: array, items: {type: string}}
