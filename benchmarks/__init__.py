"""Measurements of speed, memory and search quality. Run them with `make bench`."""
