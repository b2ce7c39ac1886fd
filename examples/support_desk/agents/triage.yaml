description: Reads a customer's message and passes it to the right desk
prompt: |
  You are the front of a support desk. Hand off questions of money to billing, and questions of delivery to shipping.
  If the message has no order number, ask for it first.
ask_user: false  # In a chat it asks by replying.
handoffs: [billing, shipping]
delegation: {allow: [billing, shipping], max_depth: 2}
limits: {max_requests: 12}
