"""Lays a diff out for reading: changes stay open and name their label, and the rest folds."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from loop.runlog.prompts import frozen_span
from loop.text import words
from site_builder.diffs.lines import Line, is_in, line_diff, lines_of, moves, sides, word_diff

Part = tuple[Literal["same", "del", "ins", "folded"], str]
BlockKind = Literal["changed", "context", "unchanged", "frozen", "moved_away"]
Direction = Literal["up", "down"]

_BULLET = re.compile(r"\W*(?:\d+[.)]\s)?\W*")
_NAME_END = re.compile(r"[:：=(]|\s[-–—]\s|$")
_ANSWER = re.compile(r"(?:->|=>|→)([^,;]*)")
# A fold keeps up to `_CONTEXT` characters on each side, and must save `_LEAST_FOLDED`.
_CONTEXT, _LEAST_FOLDED = 48, 30
_CLAUSE_END = re.compile(r"[:;.!?]\s|[；。：]")
_NAME = re.compile(r"\W*\S{1,120}:\s")
_MARKUP_BYTES = 30
# About this many lines, of this many characters, fit beside a rationale.
_OPEN_LINES, _LINE_WIDTH = 20, 76


def owners(lines: Sequence[str], labels: Collection[str]) -> Iterator[str | None]:
    """Yield the label that each line defines, stands under, or gives as an example's answer."""
    by_words = {tuple(words(label)): label for label in labels if words(label)}
    owner, head = None, ""
    for line in lines:
        if defined := by_words.get(_opening_name(line)):
            owner, head = defined, line
        elif not _continues(head, line):
            owner = None
        answers = _ANSWER.findall(line)
        yield owner or (by_words.get(tuple(words(answers[-1]))) if answers else None)


def _opening_name(line: str) -> tuple[str, ...]:
    return tuple(words(_NAME_END.split(_without_bullet(line), maxsplit=1)[0]))


def _without_bullet(line: str) -> str:
    return _BULLET.sub("", line[:200], count=1)


def _continues(head: str, line: str) -> bool:
    if head.lstrip().startswith("#"):
        return not line.lstrip().startswith("#")
    if not line.strip():
        return False
    is_heading = len(words(_without_bullet(head))) == len(_opening_name(head))
    return is_heading or _indent(line) > _indent(head)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


@dataclass(frozen=True)
class Block:
    """One line that is shown, or a stretch of lines that is folded."""

    kind: BlockKind
    parts: list[Part]
    lines: int = 1
    moved: Direction | None = None
    label: str | None = None
    """The line belongs to this label. It is set only where the visible words do not say so."""

    @property
    def is_folded(self) -> bool:
        return self.kind in ("unchanged", "frozen", "moved_away")

    @property
    def size(self) -> int:
        return sum(len(text.encode()) + _MARKUP_BYTES for _, text in self.parts)

    @property
    def shown_text(self) -> str:
        return "".join(text for kind, text in self.parts if kind != "folded")

    @property
    def height(self) -> int:
        return 1 + len(self.shown_text) // _LINE_WIDTH


@dataclass(frozen=True)
class Diff:
    blocks: list[Block]
    words_added: int
    words_removed: int
    lines_moved: int = 0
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
        """Count the blocks that are shown at once. The rest are folded, unless they are few."""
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
        """Fit the diff into a size in bytes, by dropping the folded text and then the end."""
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


def prompt_diff(
    before: str, after: str, frozen_headings: Collection[str] = (), labels: Collection[str] = ()
) -> Diff:
    lines = line_diff(before, after)
    kinds = list(_kinds(lines, _frozen_lines(after, frozen_headings)))
    belongs_to = _owners(lines, labels)
    moved = moves(lines)
    directions = _show_as_moved(moved, lines, kinds)
    blocks = []
    for (kind, way), group in groupby(range(len(lines)), lambda x: (kinds[x], directions.get(x))):
        places = list(group)
        if kind in ("changed", "context"):
            blocks += [_line_block(kind, lines[at], way, belongs_to[at]) for at in places]
        else:
            text = "\n".join(lines[at][0][1] for at in places)
            blocks.append(Block(kind, [("folded", text)], len(places), way))
    added, removed = (
        sum(len(words(text)) for line in lines for kind, text in line if kind == side)
        for side in ("ins", "del")
    )
    return Diff(blocks, added, removed, len(moved))


def _show_as_moved(
    moved: Mapping[int, int], lines: list[Line], kinds: list[BlockKind]
) -> dict[int, Direction]:
    """Put each moved line's rewording at its new place, and fold it away at its old one."""
    directions: dict[int, Direction] = {}
    for new, old in moved.items():
        directions[new] = directions[old] = "up" if new < old else "down"
        lines[new] = word_diff(lines[old][0][1], lines[new][0][1])
        kinds[old] = "moved_away"
        if old and kinds[old - 1] == "context":
            kinds[old - 1] = "unchanged"
    for at, line in enumerate(lines):
        # The blank line that went along with a paragraph is no change of its own.
        is_blank = len(line) == 1 and not line[0][1].strip()
        if is_blank and (at - 1 in directions or at + 1 in directions):
            kinds[at] = "unchanged"
    for old in moved.values():
        lines[old] = [("same", lines[old][0][1])]
    return directions


def _line_block(kind: BlockKind, line: Line, moved: Direction | None, label: str | None) -> Block:
    block = Block(kind, list(_with_folds(line)), moved=moved)
    if label is None or kind == "context":
        return block
    shown, name = words(block.shown_text), words(label)
    is_named = name in (shown[: len(name)], shown[1 : len(name) + 1], shown[-len(name) :])
    return block if is_named else replace(block, label=label)


def _owners(lines: Sequence[Line], labels: Collection[str]) -> dict[int, str | None]:
    """Map each line of the diff to its label. A removed line belongs where it stood."""
    found: dict[int, str | None] = {}
    for which, side in enumerate(("before", "after")):
        places = [at for at, line in enumerate(lines) if is_in(line, side)]
        texts = [sides(lines[at])[which] for at in places]
        found |= zip(places, owners(texts, labels), strict=True)
    return found


def _frozen_lines(prompt: str, headings: Collection[str]) -> set[int]:
    text = "\n".join(lines_of(prompt))
    spans = filter(None, (frozen_span(text, heading) for heading in headings))
    return {
        number
        for start, end in spans
        for number in range(text.count("\n", 0, start), text.count("\n", 0, end) + 1)
    }


def _kinds(lines: Sequence[Line], frozen: Collection[int]) -> Iterator[BlockKind]:
    """Classify each line. The one before a whole added or removed line is shown as context."""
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
    """Fold a line's unchanged text, except for its start and the clauses next to a change."""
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
