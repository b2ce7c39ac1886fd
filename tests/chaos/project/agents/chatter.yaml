name: chatter
description: Holds a conversation.
prompt: Visit for the latest message, then say which messages you have heard.
tools: [visit]
