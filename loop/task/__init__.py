"""Private: task files, tables and splits."""
