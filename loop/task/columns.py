"""Guesses the text, label and id columns of a table, and notices settings that a task lacks."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from loop.axes.axis import cell_key, list_items
from loop.errors import LoopError
from loop.tables.formats.records import HISTORY, SYSTEM
from loop.tables.labels import find_joining, is_placeholder, read_flag, status_columns
from loop.tables.table import Table, column_key, nested_value
from loop.tables.text_files import MAX_LABELS
from loop.task.spec import TaskSpec
from loop.text import text_key, words

_OWNERS = (
    "customer|user|account|author|client|patient|sender|requester|member|company|organi[sz]ation"
    "|org|tenant|session|thread|conversation|dialog(?:ue)?|document|doc|speaker|reviewer|buyer"
)
_OWNER_COLUMN = re.compile(
    rf"(?:{_OWNERS})s? ?(?:id|uuid|key|no|number|name|email|ref)?|e ?mail(?: address)?|from"
)
_OTHER_ID_COLUMN = re.compile(r".*\S (?:id|uuid)")
_LEAST_GROUPS = 3
_LEAST_SHARE_IN_GROUPS = 0.1

TEXT_NAMES = ("text", "body", "message", "content", "description", "review", "comment", "ticket")
LABEL_NAMES = ("label", "category", "class", "intent", "topic", "labels", "tags", "intents")

_ID_ENDINGS = ("id", "#", "no", "no.")
_SAMPLE_ROWS = 2000


def names_a_group(column: str) -> bool:
    return bool(_OWNER_COLUMN.fullmatch(_spaced(column)))


def group_notices(table: Table, spec: TaskSpec) -> list[str]:
    """Suggests grouping by a column that names an owner, such as a customer.

    One customer's rows are alike, so a verdict that counts each as news is too sure.
    """
    if spec.group_column:
        return []
    label_names = [name for key, axis in spec.axes.items() for name in axis.columns or [key]]
    used = set(map(column_key, [*spec.texts, *label_names, spec.split_column or ""]))
    labels = len(spec.axes[spec.primary_axis].labels)
    for at, name in sorted(enumerate(table.header), key=lambda pair: not names_a_group(pair[1])):
        is_owner = names_a_group(name)
        if column_key(name) in used or not (is_owner or _OTHER_ID_COLUMN.fullmatch(_spaced(name))):
            continue
        sizes = Counter(cells[at] for _, cells in table.rows if cells[at])
        sharing = sum(size for size in sizes.values() if size > 1)
        # An id with no more values than there are labels is most often the label's own.
        is_enough = len(sizes) >= (_LEAST_GROUPS if is_owner else labels + 1)
        if is_enough and sharing >= _LEAST_SHARE_IN_GROUPS * len(table.rows):
            flag = name if re.fullmatch(r"[\w.-]+", name) else repr(name)
            return [
                f"{sharing:,} rows share their {name} with another row. If such rows are alike, "
                f"the verdict will be too sure: give `loop init --group {flag}`, or set "
                f'group_column = "{name}" in task.toml'
            ]
    return []


def label_notices(spec: TaskSpec) -> list[str]:
    """Points out labels that look like one another, like JSON, like several, or like none."""
    notices = []
    for name, axis in spec.axes.items():
        keys = Counter(map(cell_key, axis.labels))
        if alike := [label for label in axis.labels if keys[cell_key(label)] > 1]:
            notices.append(
                f"axes.{name}.labels has {', '.join(map(repr, alike[:4]))}, which count as "
                "different labels; list one spelling of each, and the rest are read as it"
            )
        notices += [
            f"{label!r} counts as a label of {name}. If it marks rows that nobody labelled, take "
            f"it out of axes.{name}.labels in task.toml, and they will be left out"
            for label in filter(is_placeholder, axis.labels)
        ]
        if any(isinstance(nested_value(label), dict) for label in axis.labels):
            notices.append(
                f"the labels of {name} are JSON objects; `loop init --label COL.KEY` takes one key"
            )
        elif axis.kind == "single" and (joining := find_joining(axis.labels)):
            notices.append(
                f"{joining.example!r} counts as one label of {name}. If it is several, give "
                '`loop init --multi COL`, or set kind = "multi" and list each label once'
            )
    return notices


def _spaced(column: str) -> str:
    return column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))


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
    """Guesses the label column. One that holds only values among `replies` is preferred."""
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
    about_labelling = {column.name for column in status_columns(table, ()) if column.is_certain}
    about_labelling.add("annotator")
    candidates = [at for at in candidates if table.header[at] not in about_labelling] or candidates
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
    """Tells whether the last answers of some chats are labels, or JSON that may hold one."""
    answers = [] if (at := table.find("label")) is None else _values(table, at)
    if answers and all(answer.startswith("{") for answer in answers):
        return True
    return _reads_as_labels(answers) or (bool(answers) and not _reads_as_prose(answers))


def holds_flags(table: Table, at: int) -> bool:
    """Tells whether every cell is a yes or a no, as in a one-hot column."""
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
    raise table.refusal(
        f"{table.path}: cannot tell which column holds the {what}. The candidates are {names}; "
        f"choose with {flag}"
    )
