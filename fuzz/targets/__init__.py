"""The parsers, by name."""

from fuzz.targets import evals, outside, replies, runs, shipping, tables

TARGETS = {
    name: target
    for module in (tables, runs, replies, evals, shipping, outside)
    for name, target in module.TARGETS.items()
}
