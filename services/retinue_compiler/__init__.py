"""Validates each request, pins its definitions and evidence, and starts or refuses it. It also relays controls."""
