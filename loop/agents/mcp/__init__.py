"""The MCP server: a front end of the API for one workspace."""
