description: Tracks orders
prompt: Look the order up and say where it is. If it is lost, hand off to billing.
tools: [find_order]
handoffs: [billing]
delegation.allow: [billing]
ask_user: false
