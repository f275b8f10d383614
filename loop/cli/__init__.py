"""Private: commands that parse, call and print."""
