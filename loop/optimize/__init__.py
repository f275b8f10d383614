"""Private: the search for a better prompt."""
