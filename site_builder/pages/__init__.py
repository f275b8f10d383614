"""A module for each kind of page. A kind reads one source into a `Page`, and has a template."""
