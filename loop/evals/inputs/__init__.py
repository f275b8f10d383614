"""Finds, reads and checks the files that a user writes, and pins them by digests."""
