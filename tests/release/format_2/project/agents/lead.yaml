prompt: You are the lead.
delegation: {allow: [payer]}
approvals: {deadline: 720h}
