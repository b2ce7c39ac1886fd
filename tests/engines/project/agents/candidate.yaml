prompt: You are candidate.
