prompt: You are ping.
delegation: {allow: [pong], max_depth: 3}
handoffs: [pong]
