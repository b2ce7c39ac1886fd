prompt: You are cashier.
tools: [refund]
