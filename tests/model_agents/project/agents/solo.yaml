prompt: You are solo.
tools: [lookup, refund, send, big, erase, ask_user, board_post, board_read]
limits: {max_requests: 300}
