"""Runs a broker, the services and a worker as processes, and keeps them running."""
