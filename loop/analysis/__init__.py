"""Private: pure functions of a log."""
