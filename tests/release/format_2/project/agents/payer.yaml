prompt: You are the payer.
tools: [pay]
approvals: {deadline: 720h}
