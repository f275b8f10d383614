"""Private: the run log's records, and how they are derived, written and read."""
