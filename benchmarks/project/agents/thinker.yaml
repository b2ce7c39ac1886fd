name: thinker
description: Looks things up.
prompt: Look up what you are asked for, then answer.
tools: [look_up]
