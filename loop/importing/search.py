"""Describes what another optimizer did, and works out which of a task's rows it saw."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from math import isfinite
from pathlib import Path
from statistics import fmean
from typing import Any

from loop.errors import LoopError
from loop.inference.seen_rows import Exposure, quoted_rows, seen_rows
from loop.runlog.fingerprints import exact_hash
from loop.runlog.prompts import joined
from loop.runlog.records import Rejection
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.duplicates import same_as
from loop.tables.reading import read_table
from loop.tables.table import column_key
from loop.task.classifier_setup import row_text
from loop.task.loading import Task
from loop.text import count, listing, text_key

GEPA = "GEPA"

_TABLE_NAME = re.compile(r"\S+\.(csv|tsv|jsonl?|xlsx|parquet|gz)")

# A table, a list of tables, or the examples themselves.
Seen = str | os.PathLike[str] | Iterable[Any]


@dataclass
class ImportedCandidate:
    """One prompt that the other optimizer tried."""

    parts: dict[str, str]
    parents: list[int] = field(default_factory=list)
    score: float | None = None
    """Its score by the optimizer's own metric, on its own validation rows."""
    row_scores: dict[str, float] = field(default_factory=dict)
    request: str | None = None
    """What its proposer was sent."""
    rationale: str | None = None
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed since the candidate before it."""

    @property
    def prompt(self) -> str:
        return joined(self.parts)

    def set_scores(self, by_row: Mapping[Any, float], overall: float | None = None) -> None:
        """Keep the scores, unless one of them is not a finite number, which a log cannot hold."""
        if by_row and all(map(isfinite, by_row.values())):
            self.row_scores = {str(row): float(score) for row, score in by_row.items()}
            self.score = fmean(self.row_scores.values())
        elif overall is not None and isfinite(overall):
            self.score = overall


@dataclass
class ImportedSearch:
    """Another optimizer's run, whatever it was read from."""

    optimizer: str
    candidates: list[ImportedCandidate]
    """The seed comes first, and each candidate comes after its parents."""
    winner: int | None = None
    """The index of the optimizer's choice. With `None`, the scores decide."""
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed after the last candidate."""
    examples: list[Any] = field(default_factory=list)
    """Rows that it is known to have seen, in the optimizer's own form."""
    logged: TunedOn = field(default_factory=TunedOn)
    """Where the source is a recorder's log, this says what it saw."""
    knows_examples: bool = False
    """The optimizer saw no rows but `examples`."""
    fewest_examples: int = 0
    """It saw at least so many, so a shorter list of them is not whole."""
    notices: list[str] = field(default_factory=list)


def examples_in(seen: Seen, task: Task) -> list[Any]:
    """Return the examples that `seen` gives, reading any tables that it names."""
    given = [seen] if isinstance(seen, str | os.PathLike) else list(seen)
    examples: list[Any] = []
    for each in given:
        if isinstance(each, os.PathLike) or each is seen or _names_a_file(each):
            examples += _table_examples(Path(each), task)
        else:
            examples.append(each)
    return examples


def exposure_of_search(search: ImportedSearch, task: Task, notices: list[str]) -> Exposure:
    shown = [row for example in search.examples for row in _as_rows(example, task)]
    own = [row for split in task.rows.values() for row in split]
    # Through the task's own rows, since only those say which group a text belongs to.
    matched = [row for row, at in zip(own, same_as(own, shown), strict=True) if at is not None]
    texts = [row.text for row in shown] + [each.prompt for each in search.candidates[1:]]
    matched += quoted_rows(task.rows["C"], texts)
    is_complete = search.knows_examples
    if is_complete and len(search.examples) < search.fewest_examples:
        is_complete = False
        notices.append(
            f"{search.optimizer} saw at least {count(search.fewest_examples, 'row')}, and only "
            f"{len(search.examples):,} are named: give its training and its validation rows"
        )
    known = {text_key(row.text) for row in own}
    foreign = [row for row in shown if text_key(row.text) not in known]
    is_public = is_complete and task.spec.data.public and not foreign
    exposure = Exposure(seen_rows(matched), is_complete, is_public) | Exposure(foreign)
    exposure = replace(exposure, held_out=exposure.unseen(task.rows["C"]))
    logged = search.logged.fingerprints
    if logged:
        texts_here = {exact_hash(row.text) for row in own}
        is_own = all(each.exact in texts_here for each in logged)
        exposure |= Exposure(is_public=is_own, fingerprints=logged, quotes=search.logged.quotes)
    return exposure.quoted_by(*(each.prompt for each in search.candidates))


def _names_a_file(given: object) -> bool:
    """Return whether an entry of a list is a file's name. A misspelt one is no row's text."""
    return isinstance(given, str) and bool(os.path.isfile(given) or _TABLE_NAME.fullmatch(given))  # noqa: PTH113


def _table_examples(path: Path, task: Task) -> list[dict[str, str]]:
    """Read a table of examples. One without texts would clear all of C, and is refused."""
    spec = task.spec
    table = read_table(path, spec.texts)
    places = [table.find(name) for name in spec.texts]  # A dotted path becomes a column.
    if spec.group_column:
        table.find(spec.group_column)
    if None not in places:
        has_texts = any(cells[at] for _, cells in table.rows for at in places if at is not None)
    else:
        texts = [cell for _, cells in table.rows for cell in cells]
        keys, own = set(map(text_key, texts)), [row for x in task.rows.values() for row in x]
        has_texts = any(text_key(row.text) in keys for row in own) or bool(quoted_rows(own, texts))
    if not has_texts:
        raise LoopError(
            f"{path} has no text in a column {listing(spec.texts)}, and no other column holds a "
            "row of the task"
        )
    return [dict(zip(table.header, cells, strict=False)) for _, cells in table.rows]


def _as_rows(example: Any, task: Task) -> list[SeenRow]:
    """Return an example as rows. If its keys are not the task's columns, any text in it counts."""
    if isinstance(example, SeenRow):
        return [example]
    example, spec = _plain(example), task.spec
    named = {column_key(str(k)): v for k, v in example.items()} if isinstance(example, dict) else {}
    given = named.get(column_key(spec.group_column or ""))
    group = None if given is None else text_key(str(given)) or None
    if all(isinstance(named.get(column_key(name)), str) for name in spec.texts):
        fields = {name: named[column_key(name)] for name in spec.texts}
        kept = fields if task.setup.text_columns else {}
        return [SeenRow(text=row_text(fields), fields=kept, group=group)]
    labels = {text_key(label) for axis in task.setup.axes.values() for label in axis.labels}
    texts = (text for text in _strings(example) if text_key(text) not in {*labels, ""})
    return [SeenRow(text=text, group=group) for text in dict.fromkeys(texts)]


def _plain(example: Any) -> Any:
    """Return an example as a dict where that is possible. A `dspy.Example` only has `items`."""
    if callable(getattr(example, "items", None)):
        return dict(example.items())
    if is_dataclass(example) and not isinstance(example, type):
        return asdict(example)
    return getattr(example, "__dict__", example)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
