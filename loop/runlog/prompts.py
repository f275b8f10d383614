"""These are the rules about a prompt's text that both the loop and `verify` apply.

They write examples and named parts as text, find the blocks that no edit may change, and notice
where a prompt copies a row.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from loop.axes.axis import shown
from loop.runlog.records import Iteration, Row, RunMetadata
from loop.runlog.setup import ClassifierSetup
from loop.text import pieces_per_word, words

# This many words in a row, shared with a data row, count as a copy of it.
COPIED_RUN = 8
# A row shorter than that counts only when copied whole, and not at all below this many words.
SHORTEST_COPY = 5


def with_examples_as_text(setup: ClassifierSetup, prompt: str, examples: Sequence[Row]) -> str:
    """Returns the prompt with its examples as lines, for a request that has no earlier turns."""
    if not examples:
        return prompt
    axes, lines = setup.open_axes(), ["Examples:"]
    for row in examples:
        labels = "; ".join(shown(row.labels[name]) for name in axes if name in row.labels)
        lines.append(
            f"{json.dumps(without_placeholders(row.text), ensure_ascii=False)} -> {labels}"
        )
    block = "\n".join(lines)
    return f"{block}\n\n{prompt}" if setup.prompt_is_message else f"{prompt}\n\n{block}\n"


def prompt_length(metadata: RunMetadata, step: Iteration) -> int:
    """Counts the characters that every call carries: the instructions, and the examples as text."""
    return len(with_examples_as_text(metadata, step.prompt, metadata.rows_of_a(step.examples)))


def without_placeholders(text: str) -> str:
    """Breaks up an example's double braces, so that nothing ever fills them in."""
    return text.replace("{{", "{ {")


def joined(parts: Mapping[str, str]) -> str:
    """Returns a prompt of named parts as one text, with each of several under its name."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    return "\n\n".join(f"## {name}\n{text}" for name, text in parts.items())


def frozen_span(prompt: str, heading: str) -> tuple[int, int] | None:
    """Finds the span from the line that starts with the heading to the next blank line."""
    block = re.search(
        rf"^[ \t#*]*{re.escape(heading)}[^\n]*(?:\n[^\S\n]*\S[^\n]*)*", prompt, re.MULTILINE
    )
    return block.span() if block else None


def keeps_block(before: str, after: str, heading: str) -> bool:
    return _blocks(before, heading) == _blocks(after, heading)


def _blocks(prompt: str, heading: str) -> list[str]:
    """Returns every block under the heading, so that a second one cannot overrule the first."""
    blocks = []
    while span := frozen_span(prompt, heading):
        blocks.append(prompt[span[0] : span[1]])
        prompt = prompt[span[1] :]
    return blocks


class CopyFinder:
    """Finds the rows whose text a prompt copies. Text in the start prompt is no copy."""

    def __init__(self, texts: Iterable[str], start_prompt: str) -> None:
        # Hashes stand in for the runs, which would take many times the memory of the rows.
        self._rows_by_run: dict[int, int] = {}
        self._lengths: set[int] = set()
        for index, text in enumerate(texts):
            row = words(text)
            scale = 1 if text.isascii() else pieces_per_word(row)
            if len(row) >= SHORTEST_COPY * scale:
                length = min(len(row), COPIED_RUN * scale)
                self._lengths.add(length)
                for run in _runs(row, length):
                    self._rows_by_run.setdefault(hash(run), index)
        for run in self._all_runs(start_prompt):
            self._rows_by_run.pop(hash(run), None)

    def find(self, prompt: str) -> dict[int, str]:
        """Returns the copied words by row index. Words that several rows share name the first."""
        return {
            self._rows_by_run[hash(run)]: " ".join(run)
            for run in self._all_runs(prompt)
            if hash(run) in self._rows_by_run
        }

    def _all_runs(self, prompt: str) -> list[tuple[str, ...]]:
        sequence = words(prompt)
        return [run for length in sorted(self._lengths) for run in _runs(sequence, length)]


def _runs(sequence: list[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(sequence[at : at + length]) for at in range(len(sequence) - length + 1)]
