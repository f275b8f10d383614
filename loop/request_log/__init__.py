"""Runs an opt-in proxy on loopback that keeps the requests which a client sends to a provider."""
