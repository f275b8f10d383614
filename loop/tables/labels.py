"""Reads a column of labels as labelling tools export it, by rules that name no tool.

A row that nobody labelled has no label, a wrapper around a label is not part of it, and labels
that are made of other labels and one separator are several tags.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from loop.axes.axis import cell_key, list_items, split_cell
from loop.tables.table import Table, column_key, nested_value

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f", ""), False),
}
# Programs and spreadsheets write these where there is no value. `NA` and `none` are real labels.
_PLACEHOLDER = re.compile(
    r"[(<_]*(?:(?:un|not[ _])(?:label+ed|annotated)|nan|null)[)>_]*|<na>|\\n"
    r"|#(?:n/a|(?:ref|value|div/0|null|num)!|name\?)"
)
# People write these where they gave no label, though each could also be the name of one.
_POSSIBLE_PLACEHOLDER = re.compile(r"skip(?:ped)?|ignored?|to ?do|tb[cd]|n/a|\?+|-+")
MISSING_CODE = "-1"

# A column of statuses holds these words. Those of the first kind can only be about a label.
_PLAINLY_UNLABELLED = "reject|ignore|skip|discard(?:ed)?|(?:un|not )(?:label+ed|annotated)"
_UNLABELLED = f"{_PLAINLY_UNLABELLED}|rejected|ignored|skipped|excluded?"
_UNFINISHED = "pending|draft|to ?do|cancell?ed|unreviewed|in progress"
_LABELLED = (
    "accept(?:ed)?|approved?|ok|keep|kept|done|submitted|valid(?:ated)?|label+ed|annotated"
    "|completed?|reviewed|confirmed|verified|included?|corrected|fixed|good|"
)
_MOST_STATUSES, _LEAST_SHARE_OF_STATUSES = 12, 0.8
_OF_LABELLING = r"(?:label(?:l?ing|l?er)?|annotat(?:ion|or)|responses?|review(?:er)?|q[ac])"
_STATUS_COLUMN = re.compile(
    rf"(?:(?P<own>(?:.* )?{_OF_LABELLING})(?: |$))?"
    "(?P<status>answer|status|state|decision|verdict)?"
)
_SET_WHEN_UNLABELLED = re.compile(f"(?:is |was )?(?:{_UNLABELLED})|was cancell?ed")
_SET_WHEN_LABELLED = re.compile("(?:is |was )?(?:label+ed|annotated)")
_ANNOTATOR_COLUMNS = ("annotation id", "annotator", "labeled by", "labelled by", "annotated by")

_LONGEST_SEPARATOR = 7
_MOST_LABELS_SEARCHED = 5000
_LONGEST_LABEL_SEARCHED = 500
_NUMBER = re.compile(r"-?\d+\.\d+")


class StatusColumn(NamedTuple):
    """A column that says, of some rows, that their labels were rejected or never given."""

    name: str
    rows: dict[int, str]
    """The cell of each such row, by the row's number."""
    is_certain: bool
    """Whether it is plainly about the labels. A `loan_status` of `rejected` may not be."""


class Joining(NamedTuple):
    """How a column joins several tags in one cell."""

    example: str
    separator: str | None
    """It is `None` for a list and for the usual separators, which need no setting."""


def read_flag(cell: str) -> bool | None:
    """Reads a cell of a one-hot column, or returns `None` if it cannot be one."""
    return _FLAGS.get(cell_key(cell))


def is_placeholder(cell: str) -> bool:
    """Tells whether a cell that is not among a task's labels says that the row has none."""
    return is_sure_placeholder(cell) or bool(_POSSIBLE_PLACEHOLDER.fullmatch(cell_key(cell)))


def is_sure_placeholder(cell: str) -> bool:
    """Tells whether a cell is so plainly no label that a new task should not list it."""
    return bool(_PLACEHOLDER.fullmatch(cell_key(cell)))


def status_columns(table: Table, used: Iterable[str]) -> list[StatusColumn]:
    """Finds the columns of statuses, among those for which the task has no other use."""
    taken = set(map(column_key, used))
    found = (
        _status_column(table, at)
        for at, name in enumerate(table.header)
        if column_key(name) not in taken
    )
    return [column for column in found if column and column.rows]


def _status_column(table: Table, at: int) -> StatusColumn | None:
    counts = Counter[str]()
    for _, cells in table.rows:
        counts[cells[at]] += 1
        if len(counts) > _MOST_STATUSES:
            return None
    name = column_key(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", table.header[at]))
    flags = {cell: read_flag(cell) for cell in counts}
    marks_unlabelled = bool(_SET_WHEN_UNLABELLED.fullmatch(name))
    if (marks_unlabelled or _SET_WHEN_LABELLED.fullmatch(name)) and None not in flags.values():
        marks, is_certain = {cell for cell in counts if flags[cell] == marks_unlabelled}, True
    else:
        marks, is_certain = _marking_words(name, counts)
    rows = {number: cells[at] for number, cells in table.rows if cells[at] in marks}
    return StatusColumn(table.header[at], rows, is_certain)


def _marking_words(name: str, counts: Counter[str]) -> tuple[set[str], bool]:
    """Returns the cells that take a row's label away, and whether the column surely means that."""
    words = {cell: column_key(cell[:40]).strip("[]\"'.!") for cell in counts}

    def saying(pattern: str) -> set[str]:
        return {cell for cell, word in words.items() if re.fullmatch(pattern, word)}

    marks, named = saying(_UNLABELLED), _STATUS_COLUMN.fullmatch(name) if name else None
    others = sum(counts[cell] for cell in counts.keys() - marks)
    known = sum(counts[cell] for cell in saying(f"{_LABELLED}|{_UNFINISHED}"))
    holds_statuses = known >= _LEAST_SHARE_OF_STATUSES * others
    if named and named["own"] and (named["status"] or holds_statuses):
        return marks | saying(_UNFINISHED), True
    # A bare `status` of `pending` is more often the ticket's than its label's.
    return marks, holds_statuses and bool(named or saying(_PLAINLY_UNLABELLED))


def unlabelled_rows(table: Table, places: Sequence[int], used: Iterable[str]) -> dict[int, str]:
    """Returns the rows that have no label in these columns, whatever their cells may hold.

    Each has its reason, as a clause. `used` names the task's other columns.
    """
    names = [table.header[at] for at in places]
    reasons = dict.fromkeys(_unfilled_rows(table, places), f"where {names[0]} is blank")
    is_annotation = _is_annotation(table, names[0])
    for (number, column), reason in table.hints.unlabelled.items():
        if column == names[0] or (column is None and is_annotation):
            reasons[number] = reason
    for status in status_columns(table, [*names, *used]):
        if status.is_certain:
            for number, cell in status.rows.items():
                reasons[number] = f"where {status.name} is {repr(cell) if cell else 'blank'}"
    return reasons


def _is_annotation(table: Table, column: str) -> bool:
    """Tells whether a column is made of the format's own annotations, whose gaps it has marked."""
    own = (*table.hints.labels, "annotations", "messages") if table.hints.labels else ()
    return column in own or column.partition(".")[0] in own


def _unfilled_rows(table: Table, places: Sequence[int]) -> list[int]:
    """Lists the rows whose blank means "not labelled", and not "no tag applies".

    A table that names its annotators has none on such a row. Any other shows that it has its own
    way to say "no tag": its cells are lists, or its one-hot columns hold zeros.
    """
    blank = [(number, cells) for number, cells in table.rows if not any(cells[x] for x in places)]
    if not blank or _is_annotation(table, table.header[places[0]]):
        return []
    if (annotator := table.find(*_ANNOTATOR_COLUMNS)) is not None:
        return [number for number, cells in blank if not cells[annotator]]
    filled = {cells[at] for _, cells in table.rows for at in places} - {""}
    if len(places) > 1:
        has_own_way = False in map(read_flag, filled)
    else:
        lists = [*map(list_items, filled)]
        has_own_way = [] in lists or None not in lists
    return [number for number, _ in blank] if has_own_way else []


def unwrapped_cells(table: Table, at: int) -> dict[str, str]:
    """Maps each cell that wraps its labels, as `{"choices": [...]}` does, to a list of them.

    A wrapper is an object of one key, which is the same throughout the column. A list inside its
    list is a path, which becomes one label.
    """
    keys: set[str] = set()
    lists = {}
    for cell in {cells[at] for _, cells in table.rows if "{" in cells[at]}:
        if not (value := nested_value(cell)):
            continue
        labels = []
        for wrapper in value if isinstance(value, list) else [value]:
            if not isinstance(wrapper, dict) or len(wrapper) != 1:
                return {}
            ((key, inner),) = wrapper.items()
            keys.add(key)
            labels += inner if isinstance(inner, list) else [inner]
        if len(keys) > 1 or "{" in "".join(str(x) for x in labels if not isinstance(x, str)):
            return {}
        lists[cell] = json.dumps([path_label(x) for x in labels if x is not None])
    return lists


def path_label(item: Any) -> str:
    """Spells a label, which may be a number, or a list that is a path in a taxonomy."""
    if isinstance(item, list):
        return " > ".join(map(str, item))
    return str(item) if isinstance(item, str) else json.dumps(item, default=str)


def find_joining(labels: Collection[str]) -> Joining | None:
    """Looks for labels that hold other labels, as a list or with any one separator."""
    keys = set(map(cell_key, labels))
    for label in labels:
        if len(parts := split_cell(label)) > 1 and not keys.isdisjoint(map(cell_key, parts)):
            return Joining(label, None)
    searched = [x for x in labels if len(x) <= _LONGEST_LABEL_SEARCHED][:_MOST_LABELS_SEARCHED]
    found = [Joining(label, each) for label in searched for each in _separators(label, keys)]
    uses = Counter(joining.separator for joining in found)
    # Of " -" and " - ", the longer is less likely to cut a name in two.
    for separator in sorted(filter(None, uses), key=lambda each: (-uses[each], -len(each))):
        # These also join the words of one name, so a few that fit may do so by chance.
        is_in_names = separator in " _-"
        if not is_in_names or 2 * uses[separator] > sum(separator in x for x in searched):
            return next(joining for joining in found if joining.separator == separator)
    return None


def _separators(label: str, keys: set[str]) -> Iterator[str]:
    """Yields each text that splits this label into other labels, and into nothing else."""
    starts = [] if _NUMBER.fullmatch(label) else re.finditer(r"[\W_]", label)
    candidates = {
        label[found.start() : found.start() + length]
        for found in starts
        if cell_key(label[: found.start()]) in keys
        for length in range(1, _LONGEST_SEPARATOR + 1)
    }
    for separator in sorted(candidates):
        parts = set(map(cell_key, split_cell(label, separator)))
        if re.fullmatch(r"[\W_]+| \w+ ", separator) and len(parts) > 1 and parts <= keys:
            yield separator
