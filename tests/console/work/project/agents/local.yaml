description: Runs on a model that has no price.
prompt: You are local.
model: local
