"""Retinue runs teams of agents durably on a stock NATS server."""
