"""A word-level diff that takes bounded time and never depends on the clock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

import regex
from diff_match_patch import diff_match_patch

Kind = Literal["same", "del", "ins"]
Piece = tuple[Kind, str]

# A word of a spaced script, or else one whole character as a reader sees it.
_TOKEN = regex.compile(r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]+|\X", regex.V1)
_KINDS: dict[int, Kind] = {0: "same", -1: "del", 1: "ins"}
# The exact search is quadratic, so longer stretches are first cut at a shared phrase.
_EXACT_TOKENS = 500
_ANCHOR_TOKENS = 6
_CHANCE_CHARS = 8


def word_diff(before: str, after: str) -> list[Piece]:
    return list(_readable(token_diff(_TOKEN.findall(before), _TOKEN.findall(after))))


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
    """The text before, and the text after."""
    old, new = ("".join(t for kind, t in pieces if kind != other) for other in ("ins", "del"))
    return old, new


def _readable(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """A rewritten passage shares spaces and small words by chance. It reads better whole."""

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
    """Where, in each text, the most central of the phrases that both hold just once starts."""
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
