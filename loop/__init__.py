"""Improve a classifier prompt and say whether it got better."""
