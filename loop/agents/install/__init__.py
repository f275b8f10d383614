"""Adds the skills, the MCP entry and the hooks to a project, and takes them out again."""
