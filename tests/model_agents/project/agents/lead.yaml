prompt: You are lead.
delegation: {allow: [worker, middle, a, b, hermit, coder, front], max_depth: 2}
delegation_max_bytes: 2000000
tools: [board_read]
