"""Reads each kind of source into a `Page`, and renders it with that kind's template."""
