"""Writes out the classifier that was measured, so that it can be shipped."""
