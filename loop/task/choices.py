"""What `loop init` was told about a table, and the keys of a task file that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loop.errors import LoopError
from loop.metrics.measures import MEASURES
from loop.tables import Table
from loop.task import columns
from loop.words import text_key


@dataclass(frozen=True)
class Choices:
    texts: Sequence[str] = ()
    labels: Sequence[str] = ()
    multi: Sequence[str] = ()
    ordinal: Sequence[str] = ()
    """Each is `COL`, whose labels are numbers, or `COL=first,second,...`."""
    objective: str | None = None
    """`NAME`, or `NAME:LABEL`."""
    notes: str | None = None
    group: str | None = None
    time: str | None = None
    split: str | None = None

    @property
    def label_columns(self) -> list[str]:
        return [*self.labels, *self.multi, *(given.partition("=")[0] for given in self.ordinal)]


def task_keys(tables: Sequence[Table], choices: Choices, named: set[str]) -> dict[str, Any]:
    """`named` holds the placeholders of the prompt or the template."""
    train = tables[0]
    extras = {
        f"{role}_column": train.require(name)
        for role in ("notes", "group", "time", "split")
        if (name := getattr(choices, role))
    }
    text_ats = _text_columns(train, choices, named)
    label_ats = _label_columns(train, choices, [*text_ats, *extras.values()])
    for table in tables[1:]:
        for at in (*text_ats, label_ats[0]):
            table.require(train.header[at])
    # A placeholder may spell its column otherwise than the header does.
    spelling = {train.find(name): name for name in named}
    texts = [spelling.get(at, train.header[at]) for at in text_ats]
    has_fields = len(texts) > 1 or not named.isdisjoint(texts)
    axes = {
        text_key(train.header[at]): {"role": "tracked" if place else "primary"}
        | _axis(tables, at, choices)
        for place, at in enumerate(label_ats)
    }
    return {
        **({"text_columns": texts} if has_fields else {"text_column": texts[0]}),
        "id_column": _id_column(tables, [*text_ats, *label_ats, *extras.values()]),
        **{key: train.header[at] for key, at in extras.items()},
        "objective": _objective(choices.objective, train, label_ats[0], next(iter(axes.values()))),
        "axes": axes,
    }


def _text_columns(train: Table, choices: Choices, named: set[str]) -> list[int]:
    given = [train.require(name) for name in choices.texts]
    placed = sorted(at for at in map(train.find, named) if at is not None)
    return list(dict.fromkeys(given or placed or [columns.text_column(train)]))


def _label_columns(train: Table, choices: Choices, taken: list[int]) -> list[int]:
    if given := list(dict.fromkeys(map(train.require, choices.label_columns))):
        if both := set(given).intersection(taken):
            raise LoopError(
                f"the column {train.header[both.pop()]!r} cannot be both text and label"
            )
        return given
    at = columns.label_column(train, taken)
    name = text_key(train.header[at])
    if any(text_key(cells[at]) == name for _, cells in train.rows):
        raise LoopError(
            f"{train.path} seems to have no header, since {name!r} is also a label. Add a row "
            "that names the columns, or confirm this one with --label"
        )
    return [at]


def _id_column(tables: Sequence[Table], taken: list[int]) -> str | None:
    at = columns.id_column(tables[0], taken)
    name = None if at is None else tables[0].header[at]
    return name if name and all(table.find(name) is not None for table in tables) else None


def _axis(tables: Sequence[Table], at: int, choices: Choices) -> dict[str, Any]:
    train = tables[0]
    name = train.header[at]
    if at in map(train.find, choices.multi) or columns.holds_lists(train, at):
        return {"kind": "multi", "labels": columns.collect_labels(tables, name, several=True)}
    labels = columns.collect_labels(tables, name)
    orders = {
        train.find(col): order for col, _, order in (x.partition("=") for x in choices.ordinal)
    }
    measure = MEASURES.get(choices.objective or "")
    if at in orders or (not orders and measure and measure.kinds == ("ordinal",)):
        return {"kind": "ordinal", "labels": _in_order(name, labels, orders.get(at, ""))}
    return {"labels": labels}


def _in_order(column: str, labels: list[str], order: str) -> list[str]:
    if order:
        scale = [label.strip() for label in order.split(",")]
        if missing := [x for x in labels if text_key(x) not in map(text_key, scale)]:
            raise LoopError(f"--ordinal leaves out {missing[0]!r}, which is in {column!r}")
        return scale
    try:
        return sorted(labels, key=float)
    except ValueError:
        raise LoopError(
            f"the labels of {column!r} are not all numbers, so give their order: "
            f"--ordinal '{column}={','.join(labels[:8])}', lowest first"
        ) from None


def _objective(given: str | None, train: Table, at: int, axis: dict[str, Any]) -> dict[str, str]:
    """Of two labels, an objective of one label is about the rarer."""
    if not given:
        return {}
    name, _, label = given.partition(":")
    if name in MEASURES and MEASURES[name].takes_label and not label:
        if len(axis["labels"]) != 2:
            raise LoopError(f"{name} is of one label, so name it: --objective {name}:LABEL")
        cells = [text_key(cells[at]) for _, cells in train.rows]
        label = min(axis["labels"], key=lambda label: cells.count(text_key(label)))
    return {"name": name} | ({"label": label} if label else {})
