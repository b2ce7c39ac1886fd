prompt: You are typed.
output_schema: {type: object, properties: {n: {type: integer}}, required: [n]}
