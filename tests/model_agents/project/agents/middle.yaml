prompt: You are middle.
delegation.allow: [worker]
