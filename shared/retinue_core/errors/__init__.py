"""What an error says: mistakes in definitions, suggestions, and messages that are safe to store."""
