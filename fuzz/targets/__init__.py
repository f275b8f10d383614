"""The parsers, by name."""

from fuzz.targets import evals, replies, shipping, tables

TARGETS = tables.TARGETS | replies.TARGETS | evals.TARGETS | shipping.TARGETS
