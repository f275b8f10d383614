"""Declares the options of `loop init`, and reads those that have a syntax of their own."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from loop.axes.axis import cell_key
from loop.errors import LoopError
from loop.metrics.objectives import MEASURES
from loop.tables.table import Table
from loop.task.spec import SettingsGroup


def _listed(names: str | Iterable[str]) -> list[str]:
    return list(filter(None, [names] if isinstance(names, str) else names))


_Names = Annotated[Sequence[str], BeforeValidator(_listed)]
_File = Annotated[Path | None, BeforeValidator(lambda path: path or None)]


class InitOptions(SettingsGroup):
    """The options of `loop init`."""

    label: _Names = Field(default=(), title="COL")
    """A label column. With several, the first is optimized."""
    multi: _Names = Field(default=(), title="COL")
    """A label column with any number of labels a row."""
    ordinal: _Names = Field(default=(), title="COL")
    """A label column that is a scale: of numbers, or COL=low,mid,high."""
    one_hot: _Names = Field(default=(), title="COL,COL,...")
    """Columns of 0 and 1, one for each label."""
    names: _Names = Field(default=(), title="COL=a,b,c")
    """The names of a column's codes, lowest first."""
    text: _Names = Field(default=(), title="COL")
    """A text column. Repeat it for several. Any COL may be a path, as data.text."""
    prompt: _File = Field(default=None, title="FILE")
    """Your start prompt."""
    template: _File = Field(default=None, title="FILE")
    """Your user message, with {{column}} in it."""
    request: _File = Field(default=None, title="FILE")
    """The JSON body that your application sends, with {{column}} in it."""
    instructions: str | None = Field(default=None, title="PATH")
    """The text of the request to edit, as system.1 or messages.0."""
    reply_field: str | None = Field(default=None, title="PATH")
    """Where the reply's JSON holds the label."""
    reply_format: Literal["tool", "json", "text"] | None = None
    """What holds the label, where the request does not say."""
    reply_pattern: str | None = Field(default=None, title="REGEX")
    """For a reply of free text: a pattern with a group round the label."""
    swap: _Names = Field(default=(), title="COL,COL=LABEL,LABEL")
    """Ask a pairwise judge in both orders. Each label picks its column. Repeatable."""
    floor: _Names = Field(default=(), title="recall:LABEL=0.9")
    """The least recall, or precision, that a label must reach. Repeatable."""
    objective: str | None = Field(
        default=None, title="NAME", description=f"{', '.join(MEASURES)}. For one label, NAME:LABEL."
    )
    notes: str | None = Field(default=None, title="COL")
    """A column of reviewers' notes, for the proposer."""
    group: str | None = Field(default=None, title="COL")
    """Rows that share a value stay in one split."""
    time: str | None = Field(default=None, title="COL")
    """The oldest rows become A, and the newest C."""
    split: str | None = Field(default=None, title="COL")
    """Each row's split: A, B, C, or train, validation, test."""
    encoding: str | None = Field(default=None, title="NAME")
    """Needed unless it is UTF-8, UTF-16 or Windows-1252."""
    sheet: str | None = Field(default=None, title="NAME")
    """The sheet of a workbook. Default: the first visible."""
    public: bool = False
    """Allow published pages to show these rows."""

    @field_validator("one_hot")
    @classmethod
    def _split_at_commas(cls, given: Sequence[str]) -> list[str]:
        return [name for listed in given for name in listed.split(",") if name]

    @property
    def swaps(self) -> list[tuple[list[str], str]]:
        """Returns the two columns of each `--swap`, and what it says of their labels."""
        parts = [given.partition("=") for given in self.swap]
        for given, (pair, _, labels) in zip(self.swap, parts, strict=True):
            if pair.count(",") != 1 or "," not in labels:
                raise LoopError(
                    f"--swap {given!r} needs two columns and the label that picks each of them, "
                    "as in --swap 'a,b=A>B,B>A'"
                )
        return [([name.strip() for name in pair.split(",")], labels) for pair, _, labels in parts]

    @property
    def label_columns(self) -> list[str]:
        with_values = (given.partition("=")[0] for given in (*self.ordinal, *self.names))
        return [*self.label, *self.multi, *with_values]


def _find_label(given: str, labels: Sequence[str]) -> str | None:
    return next((label for label in labels if cell_key(label) == cell_key(given)), None)


def _not_a_label(flag: str, labels: Sequence[str]) -> LoopError:
    listed = ", ".join(map(repr, labels[:12])) + ", ..." * (len(labels) > 12)
    return LoopError(f"{flag} names something that is not a label. The labels are {listed}")


def floor_keys(flags: Sequence[str], labels: Sequence[str]) -> dict[str, Any]:
    """Returns the objective's `floors`, from flags of the form `RATE:LABEL=LEAST`."""
    floors: dict[str, dict[str, float]] = {}
    for flag in flags:
        parts = re.fullmatch(r"(recall|precision):(.+)=\s*(0?\.\d+|[01](?:\.0*)?)\s*", flag)
        if parts is None:
            raise LoopError(
                f"--floor {flag!r} needs recall or precision, a label, and a number from 0 to 1, "
                f"as in --floor {shlex.quote(f'recall:{labels[0]}=0.9')}"
            )
        if (label := _find_label(parts[2], labels)) is None:
            raise _not_a_label(f"--floor {flag!r}", labels)
        floors.setdefault(label, {})[parts[1]] = float(parts[3])
    return {"floors": floors} if floors else {}


def swap_keys(
    train: Table, options: InitOptions, texts: Mapping[int, str], labels: Sequence[str]
) -> dict[str, Any]:
    """Returns the keys of `[swap]`. `texts` holds the name of each text column by its place."""
    order: list[str] = []
    pairs = []
    for flag, (names, given) in zip(options.swap, options.swaps, strict=True):
        own = [texts[train.require(name)] for name in names]
        order = order or own
        if own not in (order, order[::-1]):
            raise LoopError(f"every --swap must name the same two columns, {','.join(order)}")
        # A label may hold a comma itself, so each comma is tried.
        halves = ((given[:at], given[at + 1 :]) for at, char in enumerate(given) if char == ",")
        found = ([_find_label(half, labels) for half in each] for each in halves)
        if (pair := next(filter(all, found), None)) is None:
            raise _not_a_label(f"--swap {flag!r}", labels)
        pairs.append(pair if own == order else pair[::-1])
    return {"columns": order, "labels": pairs if len(pairs) > 1 else pairs[0]} if pairs else {}
