"""Holds the MCP server, which offers the public functions to an agent within one workspace."""
