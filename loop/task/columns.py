"""Finds the text, label and id columns of a table that comes with no configuration."""

import shlex
from collections.abc import Sequence
from statistics import fmean

from loop.axes.cells import list_items
from loop.errors import LoopError
from loop.tables import Table, column_key
from loop.tables.formats.messages import HISTORY, SYSTEM
from loop.tables.limits import MAX_LABELS
from loop.task.advice import names_a_group
from loop.task.label_columns import read_flag
from loop.words import text_key, words

TEXT_NAMES = ("text", "body", "message", "content", "description", "review", "comment", "ticket")
LABEL_NAMES = ("label", "category", "class", "intent", "topic", "labels", "tags", "intents")

_ID_ENDINGS = ("id", "#", "no", "no.")
_SAMPLE_ROWS = 2000


def text_column(table: Table) -> int:
    if (named := table.find("text")) is not None:
        return named
    offered = [*map(table.require, table.hints.texts)]
    if len(offered) == 1:
        return offered[0]
    candidates = [
        at for at in offered or _named_columns(table) if _reads_as_prose(_values(table, at))
    ]
    return _only(table, candidates or offered, "text", "--text COL")


def label_column(table: Table, taken: list[int], replies: Sequence[str]) -> int:
    """Of several candidates, one that holds only values among `replies` is preferred."""
    flag = "--label COL (repeat it for several label columns)"
    if table.hints.is_chat:
        if answers_are_labels(table):
            return table.require("label")
        derived = map(table.find, ("messages", "text", "label", SYSTEM, HISTORY))
        taken = [*taken, *(at for at in derived if at is not None)]
    elif offered := [*map(table.require, table.hints.labels)]:
        return _only(table, offered, "label", flag)
    elif table.hints.texts:
        raise LoopError(
            f"{table.path} is a Label Studio export in which no annotation gives a whole text a "
            "choice, a rating or a taxonomy. If the labels are elsewhere, give --label COL"
        )
    elif (named := table.find("label")) is not None:
        return named
    candidates = [
        at
        for at in _named_columns(table)
        if at not in taken
        and not names_a_group(table.header[at])
        and (column_key(table.header[at]) in LABEL_NAMES or _reads_as_labels(_values(table, at)))
    ]
    allowed = set(map(text_key, replies))
    fitting = [at for at in candidates if set(map(text_key, _values(table, at))) <= allowed]
    candidates = fitting if allowed and fitting else candidates
    if len(marks := [table.header[at] for at in candidates if holds_flags(table, at)]) > 1:
        flag += f". If each is one tag, give --one-hot {shlex.quote(','.join(marks))}"
    return _only(table, candidates, "label", flag)


def id_column(table: Table, taken: list[int]) -> int | None:
    for at in _named_columns(table):
        if at not in taken and column_key(table.header[at]).rpartition(" ")[2] in _ID_ENDINGS:
            values = _values(table, at)
            if len(set(values)) == len(table.rows):
                return at
    return None


def answers_are_labels(table: Table) -> bool:
    """Whether the last answers of some chats are labels, or JSON that may hold one."""
    answers = [] if (at := table.find("label")) is None else _values(table, at)
    if answers and all(answer.startswith("{") for answer in answers):
        return True
    return _reads_as_labels(answers) or (bool(answers) and not _reads_as_prose(answers))


def holds_flags(table: Table, at: int) -> bool:
    """Whether every cell is a yes or a no, as in a one-hot column."""
    return None not in map(read_flag, set(_values(table, at)))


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
    are_lists = all(list_items(value) is not None for value in values)
    return distinct >= 2 and (are_lists or distinct <= min(MAX_LABELS, len(values) / 2))


def _only(table: Table, candidates: list[int], what: str, flag: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(repr(table.header[at][:40]) for at in candidates or _named_columns(table))
    raise LoopError(
        f"{table.path}: cannot tell which column holds the {what}. "
        f"The candidates are {names}; choose with {flag}"
    )
