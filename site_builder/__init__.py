"""Private: turns run logs into pages. Use the `loop-site` command."""
