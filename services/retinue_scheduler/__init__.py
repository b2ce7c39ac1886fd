"""Decides every state change and appends it to COMMITS."""
