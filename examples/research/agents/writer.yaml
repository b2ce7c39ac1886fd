description: Writes one draft
prompt: Write one paragraph from the claims that you are given. Add nothing to them.
ask_user: false
colleagues.ask: []
board: false
