"""The local nats-server: where it comes from and how it is configured."""
