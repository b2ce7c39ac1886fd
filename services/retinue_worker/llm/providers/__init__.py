"""One request to a model, whichever provider serves it."""
