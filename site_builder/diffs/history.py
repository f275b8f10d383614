"""Traces which edit wrote each clause or undid another, and lists a classifier's other parts.

Its examples, its decision rule and its request are written as lines, to be compared as a prompt is.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, Literal

from loop.axes.axis import shown
from loop.runlog.records import Calibration, Row
from loop.text import one_line, words
from site_builder.diffs.lines import is_in, line_diff, lines_of, moves, word_diff

Lineage = Mapping[int, str]
"""A lineage maps iterations to their prompts, from the baseline on."""

_CLAUSE = re.compile(r".+?(?:[:;.!?]\s+|[；。：]|$)")
# An edit reverts another when it undoes this much of it, and that is this much of what it does.
_LEAST_UNDONE, _LEAST_OWN_SHARE = 0.5, 0.25


@dataclass(frozen=True)
class Passage:
    """A run of consecutive clauses that the same iteration added or last changed."""

    iteration: int
    text: str


@dataclass(frozen=True)
class Revert:
    iteration: int
    is_whole: bool


def credited_lines(lineage: Lineage) -> list[list[Passage]]:
    """Split the last prompt's lines into passages, each credited to an edit of the lineage."""
    previous = ""
    origins: list[list[int]] = []
    for iteration, prompt in lineage.items():
        origins = list(_character_origins(origins, previous, prompt, iteration))
        previous = prompt
    return [_passages(*pair) for pair in zip(lines_of(previous), origins, strict=True)]


def _character_origins(
    origins: Sequence[list[int]], before: str, after: str, iteration: int
) -> Iterator[list[int]]:
    """Yield, for each line of `after`, the iteration that wrote each character."""
    lines, old_lines = line_diff(before, after), iter(origins)
    olds = [next(old_lines) if is_in(line, "before") else [] for line in lines]
    for new_place, old_place in moves(lines).items():
        lines[new_place] = word_diff(lines[old_place][0][1], lines[new_place][0][1])
        olds[new_place] = olds[old_place]
    for line, old in zip(lines, olds, strict=True):
        new: list[int] = []
        for kind, text in line:
            if kind == "ins":
                new += [iteration] * len(text)
            else:
                new += old[: len(text)] if kind == "same" else []
                old = old[len(text) :]
        if is_in(line, "after"):
            yield new


def _passages(line: str, origins: Sequence[int]) -> list[Passage]:
    """Credit each clause by its letters, since appending to a list adds a `;` to the last one."""

    def author(clause: re.Match[str]) -> int:
        places = range(*clause.span())
        return max((origins[at] for at in places if line[at].isalnum()), default=origins[places[0]])

    return [
        Passage(iteration, "".join(clause[0] for clause in clauses))
        for iteration, clauses in groupby(_CLAUSE.finditer(line), key=author)
    ]


def reverts(lineage: Lineage) -> list[Revert]:
    """List the earlier edits that the lineage's last edit mostly undoes."""
    *earlier, (_, own) = (
        (iteration, _word_change(before, after))
        for (_, before), (iteration, after) in pairwise(lineage.items())
    )
    undone = {
        iteration: (sum(_opposed(count, own[word]) for word, count in change.items()), change)
        for iteration, change in earlier
    }
    found = {
        Revert(iteration, is_whole=count == _size(change)): count
        for iteration, (count, change) in undone.items()
        if count and count >= _LEAST_UNDONE * _size(change)
    }
    return list(found) if sum(found.values()) >= _LEAST_OWN_SHARE * _size(own) else []


@lru_cache(256)
def _word_change(before: str, after: str) -> Counter[tuple[str, str]]:
    """Count the words gained and lost, keyed by their line's first word so that a move counts."""
    old, new = Counter(lines_of(before)), Counter(lines_of(after))
    change: Counter[tuple[str, str]] = Counter()
    for sign, lines in ((1, new - old), (-1, old - new)):
        for line in map(words, lines.elements()):
            for word in line:
                change[line[0], word] += sign
    return change


def _opposed(one: int, other: int) -> int:
    return min(abs(one), abs(other)) if one * other < 0 else 0


def _size(change: Counter[tuple[str, str]]) -> int:
    return sum(map(abs, change.values()))


@dataclass(frozen=True)
class ExampleChange:
    kind: Literal["added", "removed", "moved", "kept"]
    id: str
    label: str
    text: str
    """The text is empty on a page that hides rows."""


def example_changes(before: Sequence[Row], after: Sequence[Row], axis: str) -> list[ExampleChange]:
    """List the later examples in order, with each removed one at the place where it stood."""
    old, new = [row.id for row in before], [row.id for row in after]

    def change(kind: Literal["added", "removed", "moved", "kept"], row: Row) -> ExampleChange:
        return ExampleChange(kind, row.id, shown(row.labels.get(axis)), row.text)

    changes = []
    for tag, old_start, old_end, start, end in SequenceMatcher(None, old, new, False).get_opcodes():
        changes += [change("removed", x) for x in before[old_start:old_end] if x.id not in new]
        for row in after[start:end]:
            changes.append(
                change("kept" if tag == "equal" else "moved" if row.id in old else "added", row)
            )
    return changes


def examples_text(examples: Sequence[Row], axis: str) -> str:
    """Write a line for each example. On a private page it has an alias and a label, and no text."""
    lines = (f"{row.id}: {shown(row.labels.get(axis))} · {one_line(row.text)}" for row in examples)
    return "\n".join(line.removesuffix(" · ") for line in lines)


def rule_text(rule: Calibration | None) -> str:
    """Write a line for each number of a decision rule."""
    if rule is None:
        return ""
    lines = [f"temperature: {rule.temperature}"]
    lines += [f"bias of {label}: {bias:+}" for label, bias in rule.bias.items()]
    if rule.min_confidence:
        lines.append(f"abstains below: {rule.min_confidence}")
    return "\n".join(lines)


def request_texts(bodies: Sequence[Mapping[str, Any]], is_private: bool) -> list[str]:
    """Write the fields of each request. In private, only numbers and switches are shown.

    Any other value may quote a row, so it gets a version number that tells it from the others.
    """
    versions: dict[str, dict[str, int]] = {}

    def line(name: str, value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False, indent=2)
        if is_private and isinstance(value, str | list | dict):
            known = versions.setdefault(name, {})
            text = f"private, version {known.setdefault(text, len(known) + 1)}"
        return f"{name}: {text}"

    return ["\n".join(line(name, body[name]) for name in sorted(body)) for body in bodies]
