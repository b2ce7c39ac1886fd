"""Checkpoints, and forgetting what they make needless."""
