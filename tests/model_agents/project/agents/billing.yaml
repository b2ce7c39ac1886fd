prompt: You are billing.
model: gpt
tools: [refund, erase]
output_schema: {type: object, required: [amount]}
