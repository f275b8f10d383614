"""Private: the one implementation of every score, interval and test."""
