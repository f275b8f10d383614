"""This package searches for a better prompt, and writes the run's log."""
