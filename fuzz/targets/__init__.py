"""The parsers, by name."""

from fuzz.targets import evals, replies, tables

TARGETS = tables.TARGETS | replies.TARGETS | evals.TARGETS
