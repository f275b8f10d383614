"""Feeds damaged input to each parser written here. `python -m fuzz --help` says how."""
