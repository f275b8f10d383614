"""Private: pure functions of a log. They give numbers, and `present` gives the words."""
