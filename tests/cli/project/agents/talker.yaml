prompt: You are talker.
tools: [refund, count, wait_for_signal]
