prompt: You are hermit.
colleagues.answer: false
