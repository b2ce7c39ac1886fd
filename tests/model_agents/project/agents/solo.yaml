prompt: You are solo.
tools: [lookup, refund, send, notify, big, erase, ask_user, board_post, board_read]
limits: {max_requests: 300}
