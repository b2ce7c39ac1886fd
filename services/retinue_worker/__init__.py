"""Runs steps. The only service that imports the user's code."""
