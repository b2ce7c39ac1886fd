prompt: You are amateur.
model: local
