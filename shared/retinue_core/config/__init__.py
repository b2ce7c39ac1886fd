"""A process's settings, and where it finds the local system."""
