"""What makes a process a service: its life cycle, logs, health and metrics."""
