"""Finds the text, label and id columns of a table that comes with no configuration."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from loop.axes.axis import listed
from loop.axes.multi import split_cell
from loop.errors import LoopError
from loop.tables import Table, column_key
from loop.tables.limits import MAX_LABEL_CHARS, MAX_LABELS
from loop.words import text_key, words

TEXT_NAMES = ("text", "body", "message", "content", "description", "review", "comment", "ticket")
LABEL_NAMES = ("label", "category", "class", "intent", "topic", "labels", "tags", "intents")

_ID_ENDINGS = ("id", "#", "no", "no.")
_SAMPLE_ROWS = 2000


def text_column(table: Table) -> int:
    if (named := table.find("text")) is not None:
        return named
    candidates = [at for at in _named_columns(table) if _reads_as_prose(_values(table, at))]
    return _only(table, candidates, "text", "--text COL")


def label_column(table: Table, taken: list[int]) -> int:
    if (named := table.find("label")) is not None:
        return named
    candidates = [
        at
        for at in _named_columns(table)
        if at not in taken
        and (column_key(table.header[at]) in LABEL_NAMES or _reads_as_labels(_values(table, at)))
    ]
    return _only(table, candidates, "label", "--label COL (repeat it for several axes)")


def id_column(table: Table, taken: list[int]) -> int | None:
    for at in _named_columns(table):
        if at not in taken and column_key(table.header[at]).rpartition(" ")[2] in _ID_ENDINGS:
            values = _values(table, at)
            if len(set(values)) == len(table.rows):
                return at
    return None


def collect_labels(tables: Iterable[Table], column: str, *, several: bool = False) -> list[str]:
    """Each label in its most common spelling."""
    spellings: dict[str, Counter[str]] = {}
    for table in tables:
        if (at := table.find(column)) is None:
            continue
        for number, cells in table.rows:
            items = split_cell(cells[at]) if several else listed(cells[at])
            for label in [cells[at]] if items is None else items:
                if len(label) > MAX_LABEL_CHARS:
                    raise LoopError(
                        f"{table.path}, row {number}: a label is over {MAX_LABEL_CHARS} characters"
                    )
                if key := text_key(label):
                    spellings.setdefault(key, Counter())[" ".join(label.split())] += 1
    if not 2 <= len(spellings) <= MAX_LABELS:
        raise LoopError(
            f"the column {column!r} holds {len(spellings):,} different labels; "
            f"an axis needs from 2 to {MAX_LABELS:,}"
        )
    return [max(sorted(counts), key=counts.__getitem__) for _, counts in sorted(spellings.items())]


def holds_lists(table: Table, at: int) -> bool:
    """Whether some cell is a list of several labels."""
    return any(len(listed(value) or ()) > 1 for value in _values(table, at))


def _named_columns(table: Table) -> list[int]:
    return [at for at, name in enumerate(table.header) if name]


def _values(table: Table, at: int) -> list[str]:
    return [cells[at] for _, cells in table.rows if cells[at]]


def _reads_as_prose(values: list[str]) -> bool:
    if not values or len(set(values)) <= len(values) / 2:
        return False
    sample = values[:: 1 + len(values) // _SAMPLE_ROWS]
    # An address or a date has several words too, but neither spaces nor another script.
    wordy = (value[:500] if " " in value or not value.isascii() else "" for value in sample)
    return fmean(sum(word.isalpha() for word in words(value)) for value in wordy) > 2.5


def _reads_as_labels(values: list[str]) -> bool:
    distinct = len(set(map(text_key, values)))
    are_lists = all(listed(value) is not None for value in values)
    return distinct >= 2 and (are_lists or distinct <= min(MAX_LABELS, len(values) / 2))


def _only(table: Table, candidates: list[int], what: str, flag: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(repr(table.header[at][:40]) for at in candidates or _named_columns(table))
    raise LoopError(
        f"{table.path}: cannot tell which column holds the {what}. "
        f"The candidates are {names}; choose with {flag}"
    )
