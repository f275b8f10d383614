"""Audits a log for leaks between its splits.

It looks for held-out text in what the proposer was sent, for A's text in the prompts, and for rows
that repeat a row of an earlier split.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

from loop.runlog.prompts import COPIED_RUN, CopyFinder
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Iteration, ProposalRequest, Rejection, Row, Split, Trial
from loop.tables.duplicates import cluster
from loop.text import text_key, words

# This many runs of `COPIED_RUN` words make twelve words in a row: part of a row, leaked.
_RUNS_OF_A_PART = 5
_HELD_OUT: tuple[Split, ...] = ("B", "C")

Run = tuple[str, ...]


@dataclass(frozen=True)
class Duplicate:
    """A row that repeats, or nearly repeats, a row of an earlier split."""

    split: Split
    id: str
    other_split: Split
    other_id: str
    exact: bool
    """The two texts are equal but for letter case, spacing and Unicode form."""
    similarity: float
    """Of the distinct words in either text, the share that is in both."""


def cross_split_duplicates(rows: Mapping[Split, Sequence[Row]]) -> list[Duplicate]:
    """Return a duplicate of each row from each earlier split, the exact ones first."""
    firsts = iter(cluster([row for split in SPLITS for row in rows[split]]))
    clustered = {split: [(row, next(firsts)) for row in rows[split]] for split in SPLITS}
    found = []
    for earlier, later in combinations(SPLITS, 2):
        by_cluster = {first: row for row, first in reversed(clustered[earlier])}
        twinned = [(row, first) for row, first in clustered[later] if first in by_cluster]
        by_text = {text_key(row.text): row for row in reversed(rows[earlier])} if twinned else {}
        for row, first in twinned:
            if twin := by_text.get(text_key(row.text)):
                found.append(Duplicate(later, row.id, earlier, twin.id, True, 1.0))
            else:
                twin = by_cluster[first]
                found.append(
                    Duplicate(later, row.id, earlier, twin.id, False, _word_overlap(row, twin))
                )
    return sorted(found, key=lambda duplicate: (not duplicate.exact, -duplicate.similarity))


def _word_overlap(row: Row, twin: Row) -> float:
    ours, theirs = set(words(row.text)), set(words(twin.text))
    return round(len(ours & theirs) / max(1, len(ours | theirs)), 3)


@dataclass(frozen=True)
class Sighting:
    """A row of B or C whose text is in a proposer request."""

    split: Split
    id: str
    line: int
    """The first line of the log where it is seen."""
    field: str


@dataclass(frozen=True)
class Copy:
    """A row of A whose text is in a prompt."""

    id: str
    iteration: int
    """The first iteration whose prompt has it."""
    in_best: bool


@dataclass(frozen=True)
class LeakAudit:
    requests_checked: int
    requests_missing: int
    """The number of edits whose request is not in the log."""
    leaks: list[Sighting]
    coincidences: list[Sighting]
    """Sightings of text that a row of A also has, or that is part of a prompt's wording."""
    duplicates: list[Duplicate]
    copies: list[Copy]


def audit_leaks(log: RunLog, best: int) -> LeakAudit | None:
    """Audit a run's log. It returns `None` for a log without rows."""
    rows = log.metadata.rows
    if not rows:
        return None
    requests = list(_requests(log))
    leaks, coincidences = _sightings(log, rows, requests)
    return LeakAudit(
        requests_checked=len(requests),
        requests_missing=sum(not step.proposer_request for step in log.iterations[1:]),
        leaks=leaks,
        coincidences=coincidences,
        duplicates=cross_split_duplicates(rows),
        copies=_copies(log, rows["A"], best),
    )


def _requests(log: RunLog) -> Iterator[tuple[int, str, str]]:
    answered = {step.proposer_request for step in log.iterations}
    answered |= {rejection.proposer_request for rejection in _rejections(log)}
    for line, record in log.records.items():
        if isinstance(record, Iteration) and record.proposer_request:
            yield line, "proposer_request", record.proposer_request
        # An answered request is logged again, with what came of it.
        if isinstance(record, ProposalRequest) and record.request not in answered:
            yield line, "request", record.request
        if isinstance(record, Trial):
            yield line, "feedback", record.feedback
        for index, rejection in enumerate(getattr(record, "rejected_proposals", [])):
            if request := rejection.proposer_request:
                yield line, f"rejected_proposals.{index}.proposer_request", request


def _sightings(
    log: RunLog, rows: Mapping[Split, Sequence[Row]], requests: Sequence[tuple[int, str, str]]
) -> tuple[list[Sighting], list[Sighting]]:
    # Another optimizer had splits of its own, and may rightly have read B.
    splits = _HELD_OUT[1:] if log.metadata.optimizer else _HELD_OUT
    held_out = [(split, row) for split in splits for row in rows[split]]
    index = _NgramIndex(row.text for _, row in held_out)
    in_a = index.runs_in(chain.from_iterable([*words(row.text), ""] for row in rows["A"]))
    own_wording = _prompts(log)
    leaks: dict[int, Sighting] = {}
    seen: dict[int, Sighting] = {}
    searched = set()
    for line, field, request in requests:
        if request in searched:
            continue
        searched.add(request)
        # A request may quote rows as JSON, whose escapes would join words.
        runs = index.runs_in(words(re.sub(r"\\[nrt]", " ", request)))
        runs |= index.runs_in(words(request)) if "\\" in request else set()
        unexplained = index.rows_of(runs - in_a)
        for at in index.rows_of(runs):
            split, row = held_out[at]
            seen.setdefault(at, Sighting(split, row.id, line, field))
            if at not in unexplained or at in leaks:
                continue
            if not index.is_short(at) or _is_quoted(row.text, request, own_wording):
                leaks[at] = Sighting(split, row.id, line, field)
    return (
        [leaks[at] for at in sorted(leaks)],
        [seen[at] for at in sorted(seen) if at not in leaks],
    )


def _rejections(log: RunLog) -> list[Rejection]:
    return [r for record in log.records.values() for r in getattr(record, "rejected_proposals", [])]


def _prompts(log: RunLog) -> list[str]:
    """Return every prompt that the log holds, the longest first."""
    texts = {step.prompt for step in log.iterations} | {
        r.prompt for r in _rejections(log) if r.prompt
    }
    texts |= {trial.prompt for trial in log.every(Trial)}
    return sorted(texts, key=lambda text: (-len(text), text))


def _is_quoted(text: str, request: str, prompts: Sequence[str]) -> bool:
    """Return whether a short text stands outside the quoted prompts, and not within a sentence."""
    for prompt in prompts:
        request = request.replace(prompt.strip() or "\n", "\n")
    lines = "\n".join(map(text_key, re.split(r"\n|\\n", request)))
    pattern = r"\s+".join(map(re.escape, text_key(text).split()))
    if len(words(text)) > 2:
        return re.search(pattern, lines) is not None
    return re.search(rf"(?<!\w)(?<!\w ){pattern}(?! ?\w)", lines) is not None


class _NgramIndex:
    """An index of rows by their word n-grams. A row shorter than an n-gram is indexed whole."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._rows: dict[Run, list[int]] = defaultdict(list)
        self._sizes: list[int] = []
        self._needed: list[int] = []
        for at, text in enumerate(texts):
            sequence = words(text)
            size = min(len(sequence), COPIED_RUN)
            runs = set(_runs(sequence, size))
            self._sizes.append(size)
            self._needed.append(min(len(runs), _RUNS_OF_A_PART))
            for run in runs:
                self._rows[run].append(at)

    def is_short(self, at: int) -> bool:
        return self._sizes[at] < COPIED_RUN

    def runs_in(self, text: Iterable[str]) -> set[Run]:
        sequence = list(text)
        every_run = chain.from_iterable(_runs(sequence, size) for size in set(self._sizes))
        return set(filter(self._rows.__contains__, every_run))

    def rows_of(self, runs: set[Run]) -> set[int]:
        counts = Counter(chain.from_iterable(self._rows[run] for run in runs))
        return {at for at, count in counts.items() if count >= self._needed[at]}


def _runs(sequence: list[str], size: int) -> Iterator[Run]:
    return zip(*(sequence[skip:] for skip in range(size)), strict=False)


def _copies(log: RunLog, rows: Sequence[Row], best: int) -> list[Copy]:
    finder = CopyFinder((row.text for row in rows), log.metadata.start_prompt)
    found = [finder.find(step.prompt) for step in log.iterations]
    first: dict[int, int] = {}
    for iteration, indexes in enumerate(found):
        for index in sorted(indexes):
            first.setdefault(index, iteration)
    return [Copy(rows[index].id, at, index in found[best]) for index, at in first.items()]
