"""The files that a user writes: found, read, checked and pinned by digests."""
