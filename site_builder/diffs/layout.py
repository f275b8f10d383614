"""Lays out prompts for reading: a diff in folded blocks, and each line's origin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from loop.runlog.prompt_text import frozen_span, words
from loop.runlog.records import Iteration, RunMetadata
from site_builder.diffs.words import LINE, Piece, word_diff

_LONGEST_CONTEXT = 240
_LINE_WIDTH, _TALL_LINES = 100, 40


@dataclass(frozen=True)
class Block:
    """Whole lines of a diff."""

    kind: Literal["changed", "context", "folded", "frozen"]
    pieces: list[Piece]
    """Empty when the text is left out."""
    lines: int

    @property
    def size(self) -> int:
        return sum(len(text.encode()) + 11 for _, text in self.pieces)


@dataclass(frozen=True)
class Diff:
    blocks: list[Block]
    words_added: int
    words_removed: int
    cut_short: bool = False

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def is_tall(self) -> bool:
        """Whether it would push the rest of its step far off the screen."""
        shown = (block for block in self.blocks if block.kind in ("changed", "context"))
        return sum(block.lines + block.size // _LINE_WIDTH for block in shown) > _TALL_LINES

    def within(self, size: int) -> "Diff":
        """Drops the folded text if it must, and after that the end."""
        if self.size <= size:
            return self
        blocks = []
        for block in self.blocks:
            if block.kind in ("folded", "frozen"):
                blocks.append(replace(block, pieces=[]))
                continue
            if block.size > size:
                share = size / block.size
                kept = block.pieces[: max(2, int(len(block.pieces) * share))]
                cut = replace(block, pieces=[(kind, text[: size // 2]) for kind, text in kept])
                return replace(self, blocks=[*blocks, cut], cut_short=True)
            blocks.append(block)
            size -= block.size
        return replace(self, blocks=blocks)


@dataclass(frozen=True)
class Passage:
    """Consecutive lines that the same iteration added or last changed."""

    iteration: int
    text: str


def prompt_diff(before: str, after: str, metadata: RunMetadata) -> Diff:
    pieces = word_diff(before, after)
    headings = (axis.frozen_block for axis in metadata.axes.values() if axis.frozen_block)
    frozen = [span for heading in headings if (span := frozen_span(after, heading))]
    lines = list(_lines(pieces, frozen))
    blocks = []
    for kind, group in groupby(_with_context(lines), key=lambda line: line.kind):
        run = list(group)
        text = "".join(text for line in run for _, text in line.pieces)
        if kind == "changed":
            blocks += run
        else:
            is_worth_folding = kind != "folded" or (len(text) > _LONGEST_CONTEXT or len(run) > 2)
            blocks.append(
                Block(kind if is_worth_folding else "context", [("same", text)], len(run))
            )
    added, removed = (
        sum(len(words(text)) for kind, text in pieces if kind == side) for side in ("ins", "del")
    )
    return Diff(blocks, added, removed)


def _lines(pieces: Sequence[Piece], frozen: Sequence[tuple[int, int]]) -> Iterator[Block]:
    """Cuts the pieces wherever both prompts are at the start of a line."""
    pending: list[Piece] = []
    start = end = 0
    old_is_open = new_is_open = False
    parts = [
        (kind, part)
        for kind, text in pieces
        for part in (LINE.findall(text) if kind == "same" else [text])
    ]
    for at, (kind, text) in enumerate(parts):
        pending.append((kind, text))
        if kind != "ins":
            old_is_open = not text.endswith("\n")
        if kind != "del":
            new_is_open, end = not text.endswith("\n"), end + len(text)
        following = parts[at + 1][0] if at + 1 < len(parts) else None
        if following and (old_is_open or new_is_open or (kind, following) == ("del", "ins")):
            continue
        if any(kind != "same" for kind, _ in pending):
            yield Block("changed", pending, 1)
        else:
            is_frozen = any(low <= start < high for low, high in frozen)
            yield Block("frozen" if is_frozen else "folded", pending, 1)
        pending, start = [], end


def _with_context(lines: Sequence[Block]) -> Iterator[Block]:
    for at, line in enumerate(lines):
        beside = any(other.kind == "changed" for other in lines[max(0, at - 1) : at + 2])
        is_context = line.kind == "folded" and beside and line.size <= _LONGEST_CONTEXT
        yield replace(line, kind="context") if is_context else line


def origins(lineage: Sequence[Iteration]) -> list[Passage]:
    """The last prompt of the lineage, whole, cut where its lines' origin changes."""
    lines: list[str] = []
    marks: list[int] = []
    for step in lineage:
        new_lines = LINE.findall(step.prompt)
        new_marks = [step.iteration] * len(new_lines)
        before, after = ([line.rstrip("\r\n") for line in side] for side in (lines, new_lines))
        for old, new, size in SequenceMatcher(None, before, after).get_matching_blocks():
            new_marks[new : new + size] = marks[old : old + size]
        lines, marks = new_lines, new_marks
    return [
        Passage(mark, "".join(line for _, line in group))
        for mark, group in groupby(zip(marks, lines, strict=True), key=lambda pair: pair[0])
    ]
