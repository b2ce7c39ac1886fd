"""Folds COMMITS into the task graph, and serves gets, watches and history."""
