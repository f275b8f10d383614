"""For `--no-rows`: takes rows' text out of whatever else may quote it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, TypeVar

from loop.runlog.prompt_text import SHORTEST_COPY, WORD, text_key
from loop.runlog.reader import RunLog
from loop.runlog.records import Record

MARK = "[row text]"
_QUOTED = re.compile(r"""["“]([^"“”\n]+)["”]|(?<!\w)['‘`]([^\n]+?)['’`](?!\w)""")
# An e-mail address, or a long run that holds a digit.
_IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w|(?<![\w-])(?=[\w-]*\d)\w[\w-]{3,}\w")
_DROPPED = {"proposer_request", "text_snippet", "prompt_diff"}
_SCRUBBED = {
    *("prompt", "start_prompt", "agent_rationale", "edit_summary", "reason", "stop_detail"),
    *("notices", "model_note", "test_note"),
}

R = TypeVar("R", bound=Record)


class Scrubber:
    """Hides whole rows, five words in a row from one, quotations from one, and identifiers."""

    def __init__(self, texts: Iterable[str], labels: Iterable[str] = ()) -> None:
        self._runs: set[int] = set()
        self._sizes: set[int] = set()
        self._identifiers: set[str] = set()
        self._labels = {tuple(_keys(label)) for label in labels}
        lines = []
        for text in texts:
            keys = _keys(text)
            lines.append(f" {' '.join(keys)} ")
            self._identifiers.update(map(text_key, _IDENTIFIER.findall(text)))
            if (size := min(len(keys), SHORTEST_COPY)) and tuple(keys) not in self._labels:
                self._sizes.add(size)
                self._runs.update(_run_hashes(keys, size))
        self._corpus = "\n".join(lines)
        self._is_quotation = cache(self._is_in_a_row)

    def __call__(self, text: str) -> str:
        found = list(WORD.finditer(text))
        keys = [_key(word[0]) for word in found]
        hidden = bytearray(len(text))
        spans = [
            (found[at].start(), found[at + size - 1].end())
            for size in self._sizes
            for at, run in enumerate(_run_hashes(keys, size))
            if run in self._runs
        ]
        quotes = (m.span(m.lastindex or 0) for m in _QUOTED.finditer(text))
        spans += [span for span in quotes if self._is_quotation(text[slice(*span)])]
        spans += [
            m.span() for m in _IDENTIFIER.finditer(text) if text_key(m[0]) in self._identifiers
        ]
        for start, end in spans:
            hidden[start:end] = b"\1" * (end - start)
        return "".join(
            MARK if is_hidden else "".join(character for _, character in group)
            for is_hidden, group in groupby(zip(hidden, text, strict=True), key=lambda x: x[0])
        )

    def _is_in_a_row(self, text: str) -> bool:
        keys = _keys(text)
        return (
            len(keys) > 1
            and tuple(keys) not in self._labels
            and f" {' '.join(keys)} " in self._corpus
        )


def without_row_text(log: RunLog) -> RunLog:
    """Keeps ids, labels and answers, so that every count can still be made."""
    metadata = log.metadata
    rows = metadata.rows or {}
    texts = [row.text for split in rows.values() for row in split]
    if not rows:
        texts = [f.text_snippet or "" for step in log.iterations for f in step.failures_read]
    scrub = Scrubber(texts, (label for axis in metadata.axes.values() for label in axis.labels))
    records = {line: _cleaned(record, scrub) for line, record in log.records.items()}
    blank = {s: [row.model_copy(update={"text": ""}) for row in rows[s]] for s in rows}
    metadata = _cleaned(metadata, scrub).model_copy(update={"rows": blank or None})
    return replace(log, metadata=metadata, records=records | {min(records): metadata})


def _cleaned(record: R, scrub: Scrubber) -> R:
    changes: dict[str, Any] = {}
    for name, value in record:
        if name in _DROPPED:
            changes[name] = None
        elif name in _SCRUBBED and value:
            changes[name] = scrub(value) if isinstance(value, str) else list(map(scrub, value))
        elif name in ("failures_read", "rejected_proposals"):
            changes[name] = [_cleaned(part, scrub) for part in value]
    return record.model_copy(update=changes)


_key = cache(text_key)


def _keys(text: str) -> list[str]:
    return [_key(word) for word in WORD.findall(text)]


def _run_hashes(keys: list[str], size: int) -> Iterable[int]:
    return map(hash, zip(*(keys[skip:] for skip in range(size)), strict=False))
