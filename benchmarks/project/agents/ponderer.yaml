name: ponderer
description: Looks things up for more turns than an agent has by default.
prompt: Look up what you are asked for, then answer.
tools: [look_up]
limits: {max_requests: 500}
