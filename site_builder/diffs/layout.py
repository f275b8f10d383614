"""Lays a diff out for reading: what changed stays open, and the rest folds."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from loop.rules.frozen import frozen_span
from loop.words import words
from site_builder.diffs.lines import Line, is_in, line_diff, lines_of

Part = tuple[Literal["same", "del", "ins", "folded"], str]
BlockKind = Literal["changed", "context", "unchanged", "frozen"]

# Characters. A fold keeps up to `_CONTEXT` on each side, and must save `_LEAST_FOLDED`.
_CONTEXT, _LEAST_FOLDED = 48, 30
_CLAUSE_END = re.compile(r"[:;.!?]\s|[；。：]")
_NAME = re.compile(r"\W*\S{1,120}:\s")
_MARKUP_BYTES = 30
# About what fits beside a rationale: this many lines of this many characters.
_OPEN_LINES, _LINE_WIDTH = 18, 95


@dataclass(frozen=True)
class Block:
    """One line that is shown, or a stretch of lines that is folded."""

    kind: BlockKind
    parts: list[Part]
    lines: int = 1

    @property
    def is_folded(self) -> bool:
        return self.kind in ("unchanged", "frozen")

    @property
    def size(self) -> int:
        return sum(len(text.encode()) + _MARKUP_BYTES for _, text in self.parts)

    @property
    def height(self) -> int:
        shown = sum(len(text) for kind, text in self.parts if kind != "folded")
        return 1 + shown // _LINE_WIDTH


@dataclass(frozen=True)
class Diff:
    blocks: list[Block]
    words_added: int
    words_removed: int
    has_unchanged_text: bool = True
    cut_short: bool = False

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def is_empty(self) -> bool:
        return not self.cut_short and all(block.is_folded for block in self.blocks)

    @property
    def opening(self) -> int:
        """How many blocks are shown at once. The rest wait in a fold, unless they are few."""
        heights = [block.height for block in self.blocks]
        if sum(heights) <= 1.5 * _OPEN_LINES:
            return len(heights)
        height = 0
        for at, block in enumerate(self.blocks, start=1):
            height += block.height
            if height >= _OPEN_LINES and block.kind == "changed":
                is_last = all(later.kind != "changed" for later in self.blocks[at:])
                return len(heights) if is_last else at
        return len(heights)

    def within(self, size: int) -> "Diff":
        """Drops the folded text if it must, and after that the end."""
        if self.size <= size:
            return self
        blocks = []
        for block in self.blocks:
            parts: list[Part] = []
            for kind, text in block.parts:
                parts.append((kind, "" if kind == "folded" else text[:size]))
                size -= len(parts[-1][1].encode()) + _MARKUP_BYTES
                if size <= 0:
                    blocks.append(replace(block, parts=parts))
                    return replace(self, blocks=blocks, has_unchanged_text=False, cut_short=True)
            blocks.append(replace(block, parts=parts))
        return replace(self, blocks=blocks, has_unchanged_text=False)


def prompt_diff(before: str, after: str, frozen_headings: Collection[str] = ()) -> Diff:
    lines = line_diff(before, after)
    kinds = _kinds(lines, _frozen_lines(after, frozen_headings))
    blocks = []
    for kind, group in groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0]):
        stretch = [line for _, line in group]
        if kind in ("changed", "context"):
            blocks += [Block(kind, list(_with_folds(line))) for line in stretch]
        else:
            text = "\n".join(line[0][1] for line in stretch)
            blocks.append(Block(kind, [("folded", text)], len(stretch)))
    added, removed = (
        sum(len(words(text)) for line in lines for kind, text in line if kind == side)
        for side in ("ins", "del")
    )
    return Diff(blocks, added, removed)


def _frozen_lines(prompt: str, headings: Collection[str]) -> set[int]:
    text = "\n".join(lines_of(prompt))
    spans = filter(None, (frozen_span(text, heading) for heading in headings))
    return {
        number
        for start, end in spans
        for number in range(text.count("\n", 0, start), text.count("\n", 0, end) + 1)
    }


def _kinds(lines: Sequence[Line], frozen: Collection[int]) -> Iterator[BlockKind]:
    """A line that came or went whole is shown under the one before it, which says where."""
    number = -1
    for line, following in zip(lines, [*lines[1:], []], strict=False):
        number += is_in(line, "after")
        if any(kind != "same" for kind, _ in line):
            yield "changed"
        elif len(following) == 1 and following[0][0] != "same" and line[0][1].strip():
            yield "context"
        else:
            yield "frozen" if number in frozen else "unchanged"


def _with_folds(line: Line) -> Iterator[Part]:
    """Keeps the line's start, and the clause on each side of a change."""
    for at, (kind, text) in enumerate(line):
        start = _first_clause_end(text)
        end = len(text) if at == len(line) - 1 else _last_clause_start(text)
        if kind != "same" or end - start < _LEAST_FOLDED:
            yield kind, text
        else:
            parts: list[Part] = [
                ("same", text[:start]),
                ("folded", text[start:end]),
                ("same", text[end:]),
            ]
            yield from (part for part in parts if part[1])


def _first_clause_end(text: str) -> int:
    clause = _NAME.match(text) or _CLAUSE_END.search(text, 0, _CONTEXT)
    return clause.end() if clause else text.rfind(" ", 0, _CONTEXT) + 1 or _CONTEXT


def _last_clause_start(text: str) -> int:
    earliest = max(0, len(text) - _CONTEXT)
    starts = [clause.end() for clause in _CLAUSE_END.finditer(text, earliest)]
    return starts[-1] if starts else text.find(" ", earliest) + 1 or earliest
