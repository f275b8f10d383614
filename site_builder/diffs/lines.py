"""Diffs two texts by line, and then by word within each line that was reworded.

The work is bounded by size and not by a timeout, so the same texts always give the same diff.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

import regex
from diff_match_patch import diff_match_patch

from loop.text import words

Kind = Literal["same", "del", "ins"]
Piece = tuple[Kind, str]
Line = list[Piece]
"""A line has no line break. One that was added or removed whole is a single `ins` or `del`."""

# A token is a word of a spaced script, or else one whole character as a reader sees it.
_TOKEN = regex.compile(r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]+|\X", regex.V1)
_KINDS: dict[int, Kind] = {0: "same", -1: "del", 1: "ins"}
# The exact search is quadratic, so longer stretches are first cut at a shared phrase.
_EXACT_TOKENS = 500
_ANCHOR_TOKENS = 6
_CHANCE_CHARS = 8
# Two lines that share less than this of the shorter one's words are not the same line.
_LEAST_LIKENESS = 0.4
# A line's counterpart is looked for this far from its own place in a changed stretch.
_REACH = 40
# Two lines anywhere that share this much of their words are one line, which moved.
_TWIN_LIKENESS, _MOST_PAIRS = 0.6, 40_000
_NAME = re.compile(r"(?!\s)(?:\d+[.)])?([^:：(\"“]{1,60})[:：(]")
_Twins = set[tuple[str, str]]
_NEW, _LIKENESS = attrgetter("new"), attrgetter("likeness")


class _Chain(NamedTuple):
    """This is the last of some pairs of an old and a new line, with the likeness of them all."""

    new: int
    likeness: float
    old: int
    before: "_Chain | None"


def word_diff(before: str, after: str) -> list[Piece]:
    return list(_coalesced(token_diff(_TOKEN.findall(before), _TOKEN.findall(after))))


def token_diff(before: Sequence[str], after: Sequence[str]) -> list[Piece]:
    # Each token becomes one character. Breaks stay themselves, so that edits end on them.
    codes = {"\n": "\n", " ": " "}
    old, new = (
        "".join(codes.setdefault(token, chr(0x20000 + len(codes))) for token in tokens)
        for tokens in (before, after)
    )
    differ = _BoundedDiffer()
    pieces = differ.diff_main(old, new, False)
    differ.diff_cleanupSemanticLossless(pieces)
    tokens = {ord(code): token for token, code in codes.items()}
    return [(_KINDS[kind], text.translate(tokens)) for kind, text in pieces if text]


def sides(pieces: Sequence[Piece]) -> tuple[str, str]:
    """Return the text before the change and the text after it."""
    old, new = ("".join(t for kind, t in pieces if kind != other) for other in ("ins", "del"))
    return old, new


def _coalesced(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Join changes across the spaces and small words that a rewrite shares by chance."""

    def is_kept(at: int) -> bool:
        kind, text = pieces[at]
        return kind == "same" and (len(text) > _CHANCE_CHARS or at in (0, len(pieces) - 1))

    for _, places in groupby(range(len(pieces)), key=is_kept):
        stretch = [pieces[at] for at in places]
        if {kind for kind, _ in stretch} >= {"del", "ins"}:
            old, new = sides(stretch)
            stretch = [("del", old), ("ins", new)]
        yield from stretch


class _BoundedDiffer(diff_match_patch):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.Diff_Timeout = 0

    def diff_bisect(self, text1: str, text2: str, deadline: float) -> list[tuple[int, str]]:
        if len(text1) + len(text2) <= _EXACT_TOKENS:
            return list(super().diff_bisect(text1, text2, deadline))
        if anchor := _middle_anchor(text1, text2):
            return list(self.diff_bisectSplit(text1, text2, *anchor, deadline))
        return [(self.DIFF_DELETE, text1), (self.DIFF_INSERT, text2)]


def _middle_anchor(old: str, new: str) -> tuple[int, int] | None:
    """Find, in each text, the most central of the phrases that both hold just once."""
    in_old, in_new = _unique_phrases(old), _unique_phrases(new)
    shared = [(at, in_new[phrase]) for phrase, at in in_old.items() if phrase in in_new]
    if not shared:
        return None
    middle_old, middle_new = (sorted(side)[len(shared) // 2] for side in zip(*shared, strict=True))
    return min(shared, key=lambda pair: abs(pair[0] - middle_old) + abs(pair[1] - middle_new))


def _unique_phrases(text: str) -> dict[str, int]:
    phrases = [text[at : at + _ANCHOR_TOKENS] for at in range(len(text) - _ANCHOR_TOKENS + 1)]
    counts = Counter(phrases)
    return {phrase: at for at, phrase in enumerate(phrases) if counts[phrase] == 1}


def line_diff(before: str, after: str) -> list[Line]:
    """Diff two texts by line. A moved line is removed and added whole, and `moves` pairs those."""
    old, new = ([f"{line}\n" for line in lines_of(text)] for text in (before, after))
    stretches = [
        (is_same, *(side.split("\n")[:-1] for side in sides(list(group))))
        for is_same, group in groupby(token_diff(old, new), key=lambda piece: piece[0] == "same")
    ]
    gone = [line for is_same, removed, _ in stretches if not is_same for line in removed]
    come = [line for is_same, _, added in stretches if not is_same for line in added]
    twins = {(gone[one], come[other]) for one, other in _twins(gone, come)}
    lines: list[Line] = []
    for is_same, removed, added in stretches:
        lines += ([("same", x)] for x in added) if is_same else _changed(removed, added, twins)
    return lines


def moves(lines: Sequence[Line]) -> dict[int, int]:
    """Map the new index of each line that moved, reworded or not, to its old index in the diff."""
    removed, added = (
        [at for at, line in enumerate(lines) if len(line) == 1 and line[0][0] == kind]
        for kind in ("del", "ins")
    )
    gone, come = ([lines[at][0][1] for at in places] for places in (removed, added))
    return {added[other]: removed[one] for one, other in _twins(gone, come)}


def lines_of(text: str) -> list[str]:
    """Split a text into lines. Models drop and add the last line break, so it is ignored."""
    return text.replace("\r\n", "\n").rstrip("\n").split("\n") if text.strip("\r\n") else []


def is_in(line: Line, side: str) -> bool:
    """Tell whether the prompt `before` or `after` has this line."""
    absent = "ins" if side == "before" else "del"
    return any(kind != absent for kind, _ in line)


def _twins(gone: Sequence[str], come: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the removed and added lines that share their text, their name, or most words."""
    pairs: dict[int, int] = {}
    for key in (str.strip, _name):
        waiting: dict[str, list[int]] = defaultdict(list)
        taken = set(pairs.values())
        for new, line in enumerate(come):
            if new not in taken and words(line):
                waiting[key(line)].append(new)
        for old, line in enumerate(gone):
            found = waiting.get(key(line)) if key(line) and old not in pairs else None
            if found and (key is str.strip or len(found) == 1):
                pairs[old] = found.pop(0)
    if len(gone) * len(come) <= _MOST_PAIRS:
        taken = set(pairs.values())
        left = {new: set(words(line)) for new, line in enumerate(come) if new not in taken}
        for old, line in enumerate(gone):
            own = set(words(line))
            shares = {
                new: len(own & other) / (len(own | other) or 1) for new, other in left.items()
            }
            new = max(shares, key=shares.__getitem__, default=-1)
            if old not in pairs and shares.get(new, 0) >= _TWIN_LIKENESS:
                pairs[old] = new
                del left[new]
    return list(pairs.items())


def _name(line: str) -> str:
    """Return the name that a line defines. An indented line, such as `also:`, defines none."""
    name = _NAME.match(line)
    return " ".join(words(name[1])) if name else ""


def _changed(removed: Sequence[str], added: Sequence[str], twins: _Twins) -> Iterator[Line]:
    next_old = next_new = 0
    for old, new in [*_counterparts(removed, added, twins), (len(removed), len(added))]:
        for line in removed[next_old:old]:
            yield [("del", line)]
        for line in added[next_new:new]:
            yield [("ins", line)]
        if old < len(removed):
            yield word_diff(removed[old], added[new])
        next_old, next_new = old + 1, new + 1


def _counterparts(
    removed: Sequence[str], added: Sequence[str], twins: _Twins
) -> list[tuple[int, int]]:
    """Pair reworded lines with their old forms, for the most likeness that keeps both orders."""
    old_words, new_words = ([words(line) for line in side] for side in (removed, added))
    has_twin = {line for pair in twins for line in pair}
    # The best chain of pairs that ends at each new line. A later one is always more alike.
    chains = [_Chain(-1, 0, -1, None)]
    for old, one in enumerate(old_words):
        middle, longer = old * len(added) // len(removed), []
        for new in range(max(0, middle - _REACH), min(len(added), middle + _REACH)):
            pair = removed[old], added[new]
            is_free = pair in twins or has_twin.isdisjoint(pair)
            if is_free and (likeness := _likeness(one, new_words[new])):
                start = chains[bisect_left(chains, new, key=_NEW) - 1]
                longer.append(_Chain(new, start.likeness + likeness, old, start))
        for chain in longer:
            at = bisect_left(chains, chain.new, key=_NEW)
            rival = chains[bisect_right(chains, chain.new, key=_NEW) - 1]
            if chain.likeness > rival.likeness:
                chains[at : bisect_right(chains, chain.likeness, key=_LIKENESS)] = [chain]
    pairs, last = [], chains[-1]
    while last.before:
        pairs.append((last.old, last.new))
        last = last.before
    return pairs[::-1]


def _likeness(one: Sequence[str], other: Sequence[str]) -> float:
    """Score how alike two lines are. It is 0 for lines that are better shown apart."""
    if not one or not other:
        return 0
    first, second = set(one), set(other)
    shared, starts_alike = len(first & second), one[0] == other[0]
    if shared < _LEAST_LIKENESS * min(len(first), len(second)) and not starts_alike:
        return 0
    return shared / len(first | second) + starts_alike / 2
