"""Combines two edits of one prompt, line by line."""

from difflib import SequenceMatcher

# The parent's lines from one index up to another, and what replaces them.
_Hunk = tuple[int, int, tuple[str, ...]]


def merge_edits(parent: str, first: str, second: str) -> str | None:
    """`None` if the two rewrite the same lines. Insertions at one place are both kept."""
    lines = parent.split("\n")
    hunks = dict.fromkeys(_hunks(lines, first) + _hunks(lines, second))
    merged: list[str] = []
    at = 0
    for start, end, replacement in sorted(hunks, key=lambda hunk: hunk[:2]):
        if start < at:
            return None
        merged += [*lines[at:start], *replacement]
        at = end
    return "\n".join(merged + lines[at:])


def _hunks(lines: list[str], revised: str) -> list[_Hunk]:
    after = revised.split("\n")
    changes = SequenceMatcher(None, lines, after, autojunk=False).get_opcodes()
    return [(a, b, tuple(after[c:d])) for kind, a, b, c, d in changes if kind != "equal"]
