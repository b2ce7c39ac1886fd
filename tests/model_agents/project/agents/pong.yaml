prompt: You are pong.
delegation: {allow: [ping], max_depth: 3}
handoffs: [ping]
