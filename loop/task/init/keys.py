"""The keys of a task file that follow from a table and from what `loop init` was told."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from loop.axes.cells import cell_key
from loop.errors import LoopError
from loop.metrics.measures import MEASURES
from loop.tables import Table
from loop.tables.formats.messages import HISTORY
from loop.task import columns
from loop.task.init.axes import axis_keys, inner_column
from loop.task.init.options import InitOptions
from loop.words import text_key

ONE_HOT_AXIS = "labels"
SCALE_OBJECTIVE = "weighted_kappa"


def task_keys(
    tables: Sequence[Table], options: InitOptions, named: set[str], replies: Sequence[str]
) -> dict[str, Any]:
    """`named` holds the placeholders, and `replies` the values that a request's reply may have."""
    train = tables[0]
    own_columns = len(train.header)
    extras = {
        f"{role}_column": train.require(name)
        for role in ("notes", "group", "time", "split")
        if (name := getattr(options, role))
    }
    text_ats = _text_columns(train, options, named)
    label_ats, flag_ats = _label_columns(train, options, [*text_ats, *extras.values()], replies)
    for table in tables[1:]:
        for at in (*text_ats, *(label_ats[:1] or flag_ats)):
            table.require(train.header[at])
    # A placeholder may spell its column otherwise than the header does.
    spelling = {train.find(name): name for name in named}
    texts = [spelling.get(at, train.header[at]) for at in text_ats]
    has_fields = len(texts) > 1 or not named.isdisjoint(texts)
    axes: dict[str, dict[str, Any]] = {}
    for at in label_ats:
        column, keys = train.header[at], axis_keys(tables, at, options)
        if at < own_columns:
            axes[text_key(column)] = keys
        else:
            axes[_unused(_last_word(column), axes)] = keys | {"columns": [column]}
    if flags := [train.header[at] for at in flag_ats]:
        keys = {"kind": "multi", "labels": flags, "one_hot": True, "columns": flags}
        axes[_unused(ONE_HOT_AXIS, axes)] = keys
    first = [cells[label_ats[0]] for _, cells in train.rows] if label_ats else []
    return {
        **({"text_columns": texts} if has_fields else {"text_column": texts[0]}),
        "id_column": _id_column(tables, [*text_ats, *label_ats, *flag_ats, *extras.values()]),
        **{key: train.header[at] for key, at in extras.items()},
        "objective": _objective(options.objective, next(iter(axes.values())), first),
        "axes": {
            name: {"role": "tracked" if place else "primary"} | keys
            for place, (name, keys) in enumerate(axes.items())
        },
    }


def judges_whole_chats(train: Table, options: InitOptions) -> bool:
    """The chats end in answers, and those are not the labels but part of what is labelled."""
    if not train.hints.is_chat or train.find("label") is None:
        return False
    if options.label_columns or options.one_hot:
        first = next(iter(options.label_columns), "")
        return text_key(first).partition(".")[0] != "label"
    return not columns.answers_are_labels(train)


def _text_columns(train: Table, options: InitOptions, named: set[str]) -> list[int]:
    given = [train.require(name) for name in options.texts]
    placed = sorted(at for at in map(train.find, named) if at is not None)
    if given or placed:
        return list(dict.fromkeys(given or placed))
    if judges_whole_chats(train, options):
        return [train.require("messages")]
    # Earlier turns that every row has are examples, and any others are part of the row.
    history = train.find(HISTORY) if train.hints.is_chat else None
    if history is not None and len({cells[history] for _, cells in train.rows}) > 1:
        return [history, train.require("text")]
    return [columns.text_column(train)]


def _label_columns(
    train: Table, options: InitOptions, taken: list[int], replies: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The columns that hold an axis each, and those that hold one axis between them."""
    given = list(dict.fromkeys(map(train.require, options.label_columns)))
    flags = list(dict.fromkeys(map(train.require, options.one_hot)))
    if len(flags) == 1:
        raise LoopError("--one-hot takes two or more columns, with commas between them")
    multi = list(dict.fromkeys(map(train.require, options.multi)))
    if not flags and len(marks := [at for at in multi if columns.holds_flags(train, at)]) > 1:
        given, flags = [at for at in given if at not in marks], marks
    if both := {*given, *flags}.intersection(taken):
        raise LoopError(f"the column {train.header[both.pop()]!r} cannot be both text and label")
    if not given and not flags:
        given = [_guessed_label_column(train, taken, replies)]
    return [inner_column(train, at) for at in given], flags


def _guessed_label_column(train: Table, taken: list[int], replies: Sequence[str]) -> int:
    at = columns.label_column(train, taken, replies)
    name = text_key(train.header[at])
    if not train.hints.labels and any(text_key(cells[at]) == name for _, cells in train.rows):
        raise LoopError(
            f"{train.path} seems to have no header, since {name!r} is also a label. Add a row "
            "that names the columns, or confirm this one with --label"
        )
    return at


def _last_word(path: str) -> str:
    """An axis's name is a key of the reply, where a dot would mean a level."""
    steps = [step for step in path.split(".") if step and not step.isdecimal()]
    return text_key(steps[-1]) if steps else "label"


def _unused(name: str, axes: dict[str, Any]) -> str:
    return f"{name}_{len(axes) + 1}" if name in axes else name


def _id_column(tables: Sequence[Table], taken: list[int]) -> str | None:
    at = columns.id_column(tables[0], taken)
    name = None if at is None else tables[0].header[at]
    return name if name and all(table.find(name) is not None for table in tables) else None


def _objective(given: str | None, axis: dict[str, Any], cells: list[str]) -> dict[str, str]:
    """Of two labels, an objective of one label is about the rarer."""
    if not given:
        return {"name": SCALE_OBJECTIVE} if axis.get("kind") == "ordinal" else {}
    name, _, label = given.partition(":")
    if name in MEASURES and MEASURES[name].takes_label and not label:
        if len(axis["labels"]) != 2 or not cells:
            raise LoopError(f"{name} is of one label, so name it: --objective {name}:LABEL")
        names = axis.get("names", {})
        counts = Counter(cell_key(names.get(cell_key(cell), cell)) for cell in cells)
        label = min(axis["labels"], key=lambda label: counts[cell_key(label)])
    return {"name": name} | ({"label": label} if label else {})
