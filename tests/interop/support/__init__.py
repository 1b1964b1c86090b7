"""Brokers, clients and tools for the interop tests."""
