"""A diff by line, then by word within each line that was reworded."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from loop.words import words
from site_builder.diffs.words import Piece, sides, token_diff, word_diff

Line = list[Piece]
"""Without its line break. A line that was added or removed whole is one `ins` or `del`."""

# Two lines that share less than this of the shorter one's words are not the same line.
_LEAST_LIKENESS = 0.4
# How far from its own place in a changed stretch a line's counterpart is looked for.
_REACH = 40


def line_diff(before: str, after: str) -> list[Line]:
    old, new = ([f"{line}\n" for line in lines_of(text)] for text in (before, after))
    lines: list[Line] = []
    for is_same, group in groupby(token_diff(old, new), key=lambda piece: piece[0] == "same"):
        removed, added = (side.split("\n")[:-1] for side in sides(list(group)))
        lines += ([("same", line)] for line in added) if is_same else _changed(removed, added)
    return lines


def lines_of(text: str) -> list[str]:
    """Models drop and add the last line break at random, so it is no change."""
    return text.replace("\r\n", "\n").rstrip("\n").split("\n") if text.strip("\r\n") else []


def is_in(line: Line, side: str) -> bool:
    """Whether the prompt `before` or `after` has this line."""
    absent = "ins" if side == "before" else "del"
    return any(kind != absent for kind, _ in line)


def _changed(removed: Sequence[str], added: Sequence[str]) -> Iterator[Line]:
    next_old = next_new = 0
    for old, new in [*_counterparts(removed, added), (len(removed), len(added))]:
        for line in removed[next_old:old]:
            yield [("del", line)]
        for line in added[next_new:new]:
            yield [("ins", line)]
        if old < len(removed):
            yield word_diff(removed[old], added[new])
        next_old, next_new = old + 1, new + 1


def _counterparts(removed: Sequence[str], added: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of places, in order on both sides. The most alike are paired first."""
    old_words, new_words = ([words(line) for line in side] for side in (removed, added))
    candidates = []
    for old, one in enumerate(old_words):
        middle = old * len(added) // len(removed)
        for new in range(max(0, middle - _REACH), min(len(added), middle + _REACH)):
            if likeness := _likeness(one, new_words[new]):
                candidates.append((-likeness, old, new))
    pairs: list[tuple[int, int]] = []
    for _, old, new in sorted(candidates):
        if all((old - other_old) * (new - other_new) > 0 for other_old, other_new in pairs):
            pairs.append((old, new))
    return sorted(pairs)


def _likeness(one: Sequence[str], other: Sequence[str]) -> float:
    """0 for lines that are better shown apart. A definition is known by its first word."""
    if not one or not other:
        return 0
    first, second = set(one), set(other)
    shared, starts_alike = len(first & second), one[0] == other[0]
    if shared < _LEAST_LIKENESS * min(len(first), len(second)) and not starts_alike:
        return 0
    return shared / len(first | second) + starts_alike / 2
