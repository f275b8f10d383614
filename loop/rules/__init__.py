"""Private: the pure decisions that the engine makes and `verify` repeats. None can read a log."""
