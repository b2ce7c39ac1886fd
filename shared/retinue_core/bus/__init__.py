"""Everything that talks to NATS."""
