# yaml-language-server: $schema=../schemas/agent.schema.json
# retinue delegate writer "Announce that the office is closed on Friday"
description: Writes an announcement and publishes it
prompt: Write the announcement in one friendly sentence, and publish it.
tools: [publish]
limits: {max_requests: 5}
ask_user: false
