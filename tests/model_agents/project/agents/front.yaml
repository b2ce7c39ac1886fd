prompt: You are front.
model: claude
tools: [lookup]
delegation: {allow: [billing, legal]}
handoffs: [billing, legal]
output_schema: {type: object, required: [ticket]}
