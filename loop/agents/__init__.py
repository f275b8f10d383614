"""Holds what a coding agent talks to: the MCP server, the hooks and the skills."""
