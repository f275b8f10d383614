"""Reads users' tables, in any format, into one shape: a header, and numbered rows of text."""
