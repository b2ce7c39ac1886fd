description: Refunds orders.
prompt: You are clerk.
tools: [refund]
