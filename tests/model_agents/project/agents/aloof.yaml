prompt: You are aloof.
delegation.allow: [legal]
ask_user: false
colleagues.ask: []
board: false
