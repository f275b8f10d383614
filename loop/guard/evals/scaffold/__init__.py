"""Writes a first promptops/ tree: a starter, or the suite of a finished run."""
