prompt: You are model.
tools: [look, pay]
handoffs: [closer]
delegation: {allow: [helper, closer], max_children: 2}
