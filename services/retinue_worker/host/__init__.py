"""The worker process around the durable layer: its way to the broker, its slots and its routes."""
