"""The parsers, by name."""

from fuzz.targets import evals, replies, runs, shipping, tables

TARGETS = tables.TARGETS | runs.TARGETS | replies.TARGETS | evals.TARGETS | shipping.TARGETS
