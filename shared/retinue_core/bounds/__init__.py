"""Bound the CPU and memory that one request can take, before or while its work is done."""
