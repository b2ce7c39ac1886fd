prompt: You are worker.
description: Does one small job
tools: [lookup, refund, send, erase, ask_user, ask_colleague, board_post, board_read]
