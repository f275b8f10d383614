"""Starts a run from an earlier run's winner and rows."""
