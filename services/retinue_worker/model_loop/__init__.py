"""Agents that a model drives: each request and each tool call is recorded once."""
