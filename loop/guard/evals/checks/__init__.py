"""Assertions on an output, and the limits under which a user's regex or schema runs."""
