"""Admits, scores and seals the files that an eval run leaves behind."""
