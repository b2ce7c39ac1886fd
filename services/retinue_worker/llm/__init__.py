"""Talking to a model. `call.call_model` is the one way to send a request."""
