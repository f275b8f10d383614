"""Fits a decision rule to a finished run's probabilities, with no model call."""
