"""Private: the eval and gate protocol."""
