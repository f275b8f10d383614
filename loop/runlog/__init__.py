"""This package owns the logs: their records, and how those are derived, written and read."""
