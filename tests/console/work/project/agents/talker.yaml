description: Answers questions about orders.
prompt: You are talker.
tools: [look_up, refund, draw]
