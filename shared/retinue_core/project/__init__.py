"""Load a project's directory into a catalog and a registry of its code."""
