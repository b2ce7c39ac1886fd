"""The A2A server: an agent of that protocol for each exposed agent and mission. Its modules need the extra `a2a`."""
