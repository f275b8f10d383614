"""Asks whether a run's winner is still as good as its log says."""
