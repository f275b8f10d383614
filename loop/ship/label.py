"""`label` applies a classifier to a pile of any length, in the same memory, and `classify` to a few
texts.
"""

import itertools
import json
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from loop.axes.axis import labels_in
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import model_to_use
from loop.inference.scoring import Job, opened, scoring_pass
from loop.inference.session import Session
from loop.inference.sources import (
    FileSource,
    LogSource,
    TaskFolder,
    classifier_of,
    read_log_source,
    read_source,
)
from loop.inference.template import Prediction
from loop.metrics.counts import Value
from loop.models.model import LocalModel
from loop.models.resolution import (
    AnyModel,
    AnyPrecision,
    ModelSpec,
    default_model,
    resolve_model,
    with_precision,
)
from loop.options import (
    AnyPath,
    AnyTable,
    Argument,
    Encoding,
    Option,
    SheetName,
    TextColumns,
    takes,
)
from loop.reports.wording import causes_in_words
from loop.results import Result, RowList
from loop.ship.export import classifier_to_ship
from loop.tables.formats.records import JsonCell
from loop.tables.frames import as_file, is_blank, records_of
from loop.tables.table import Record, column_key
from loop.tables.writing import require_new, write_table
from loop.task.pool import UnlabelledPool, _pool_file
from loop.task.rows import item_of
from loop.task.spec import DEFAULT_TASK
from loop.text import count, dollars, listing

_ROWS_AT_ONCE = 500
_ROWS_IN_A_BATCH = 10_000
# A local model keeps the texts that it has read, the cues among them.
_PARTS_REMEMBERED = 10


@dataclass(frozen=True)
class LabelledPile(Result):
    out: Path
    rows: int
    columns: dict[str, str]
    """This names the column that holds each axis."""
    counts: dict[str, int]
    """This counts the rows that got each label of the primary axis, the most first."""
    blank: int
    """This many rows had no text. They were kept, and not sent."""
    unanswered: dict[str, int]
    """This counts the rows that got no label, by cause."""
    tokens: int
    cost: float | None
    replies_reused: int

    @property
    def text(self) -> str:
        labels = listing([f"{name} ({rows:,})" for name, rows in self.counts.items()], 8)
        lines = [
            f"Wrote {count(self.rows, 'row')} to {self.out}, model-labelled.",
            labels and f"Labels: {labels}.",
            self.blank and f"No text, and so no label: {count(self.blank, 'row')}.",
            self.unanswered and f"Left without a label: {causes_in_words(self.unanswered)}.",
            self.replies_reused and f"Taken from the reply cache: {self.replies_reused:,} replies.",
            self.tokens and f"Paid: {self.tokens:,} tokens, {dollars(self.cost)}.",
        ]
        return "\n".join(str(line) for line in lines if line)


def label_pile(
    pile: UnlabelledPool, predictor: Predictor, out: Path, limits: CallLimits, callbacks: Callbacks
) -> LabelledPile:
    require_new(out)
    # A fault anywhere in the file shows before anything is paid for.
    with pile.open() as table:
        rows = sum(1 for _ in table.rows)
    require_new(out, rows)
    axes = list(predictor.template.axes)
    columns = _axis_columns(pile.header, axes, callbacks)
    variant = f"{predictor.source} on {predictor.model.name}"
    title = f"{count(rows, 'row')} of {pile.path.name}: {variant}"
    notices = [*pile.notices, *table.notices]
    job = Job(f"label {pile.path.resolve()}", title, notices, limits, callbacks)
    with opened(job, [predictor], pile.items) as session:
        callbacks.working("Labelling", rows)
        labeller = _Labeller(pile, predictor, session)
        labelled = labeller.rows()
        # Only the answers show whether a function, or a server, gives probabilities.
        opening = list(itertools.islice(labelled, _ROWS_AT_ONCE))
        sure = [axis for axis in axes if any(axis in each.probabilities for _, each in opening)]
        header = [*pile.header, *columns.values()]
        header += _axis_columns(
            header, [f"{columns[x]}_confidence" for x in sure], callbacks
        ).values()
        lines = (
            [*cells, *map(each.labels.get, axes), *(_rounded(each.confidence(x)) for x in sure)]
            for cells, each in itertools.chain(opening, labelled)
        )
        write_table(out, header, lines)
        reused = session.take_provenance(predictor.model).replies_reused or 0
        paid = session.paid()
    return LabelledPile(
        out,
        rows,
        columns,
        dict(labeller.counts.most_common()),
        labeller.blank,
        dict(labeller.unanswered.most_common()),
        paid.usage.tokens,
        paid.cost,
        reused,
    )


def _axis_columns(
    header: Sequence[str], axes: Sequence[str], callbacks: Callbacks
) -> dict[str, str]:
    """Names a new column for each axis, so that none of the pile's own is written over."""
    taken, columns = set(map(column_key, header)), {}
    for axis in axes:
        name = axis
        while column_key(name) in taken:
            name += "_predicted"
        if name != axis:
            callbacks.notice(f"the pile has a column {axis!r}, so the answers are in {name!r}")
        taken.add(column_key(name))
        columns[axis] = name
    return columns


class _Labeller:
    def __init__(self, pile: UnlabelledPool, predictor: Predictor, session: Session) -> None:
        self.counts = Counter[str]()
        self.unanswered = Counter[str]()
        self.blank = 0
        self._pile = pile
        self._predictor = predictor
        self._session = session

    def rows(self) -> Iterator[tuple[list[str], Prediction]]:
        model, parts = self._predictor.model, itertools.count(1)
        at_once = _ROWS_IN_A_BATCH if self._session.limits.batch else _ROWS_AT_ONCE
        with self._pile.open() as table:
            while part := [cells for _, cells in itertools.islice(table.rows, at_once)]:
                yield from self._labelled(part)
                if isinstance(model, LocalModel) and next(parts) % _PARTS_REMEMBERED == 0:
                    model.embedder().forget()

    def _labelled(self, part: list[list[str]]) -> Iterator[tuple[list[str], Prediction]]:
        items = [*map(self._pile.item, part)]
        answers = iter(self._session.predict(self._predictor, [item for item in items if item]))
        self.blank += items.count(None)
        self._session.callbacks.advance(items.count(None))
        for cells, item in zip(part, items, strict=True):
            prediction = self._predictor.shipped(next(answers)) if item else Prediction()
            self.counts.update(labels_in(prediction.label))
            self.unanswered.update(filter(None, [prediction.cause]))
            yield cells, prediction


def _rounded(confidence: float | None) -> JsonCell | None:
    """Returns a confidence as a cell that is a number, in the formats that have numbers."""
    return None if confidence is None else JsonCell.of(f"{confidence:.4f}")


@takes(CallLimits)
def label(
    pile: Annotated[AnyTable, Argument("A table of rows to label.", "PILE")],
    log: Annotated[AnyPath, Option("The run whose winner to use, or LOG:N.", "LOG", flag="--with")],
    out: AnyPath | None = None,
    *,
    model: Annotated[
        ModelSpec | None, Option("The model that labels. Default: the run's.", "M")
    ] = None,
    precision: AnyPrecision = None,
    text: TextColumns = None,
    encoding: Encoding = None,
    sheet: SheetName = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> LabelledPile | RowList:
    """Label a table of any length with a run's winning prompt.

    `out` gets the table with a column for each axis. Without `out`, it returns those rows as a
    list of dicts, one for each row that was given. If the work is cut short, call it again: no
    reply is paid for twice.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    source = read_log_source(log)
    predictor = classifier_to_ship(source, model_to_use(source.log, model, precision), callbacks)
    records = None if isinstance(pile, str | os.PathLike) else records_of(pile)
    with as_file(pile if records is None else records, "pile") as path:
        rows = UnlabelledPool(_pool_file(path, text, encoding, sheet), source.log.metadata)
        write = partial(label_pile, rows, predictor, limits=spending, callbacks=callbacks)
        return _in_memory(write, records) if out is None else write(Path(out))


def _in_memory(write: Callable[[Path], LabelledPile], given: list[Record] | None) -> RowList:
    """Returns the labelled rows. Rows that were given in memory keep their own values
    and places.
    """
    with tempfile.TemporaryDirectory() as scratch:
        written = write(Path(scratch, "labelled.jsonl")).out
        labelled = [*map(json.loads, written.read_bytes().splitlines())]
    if given is None:
        return RowList(labelled)
    own = {column_key(name) for record in given for name in record}
    added = [name for name in labelled[0] if column_key(name) not in own]
    answers = iter(labelled)
    pairs = ((record, {} if is_blank(record) else next(answers)) for record in given)
    return RowList(record | {name: answer.get(name) for name in added} for record, answer in pairs)


def classify(
    text: str | Mapping[str, str],
    prompt: str | None = None,
    *,
    task: Annotated[AnyPath, Option("The task that gives the labels.", "TASK")] = DEFAULT_TASK,
    model: AnyModel = None,
    precision: AnyPrecision = None,
    log: Annotated[
        AnyPath | None, Option("Use this run's winner, in place of a task.", "LOG", flag="--with")
    ] = None,
) -> dict[str, Value | None]:
    """Classify a text.

    It returns the label on each axis of the task, under `prompt` or the task's start prompt. For a
    task with several text columns, `text` maps each to its text. With `log`, that run's winner
    classifies, with its model, its examples and any calibration.
    """
    return classify_all([text], prompt, task=task, model=model, precision=precision, log=log)[0]


def classify_all(
    texts: Sequence[str | Mapping[str, str]],
    prompt: str | os.PathLike[str] | None = None,
    *,
    task: AnyPath = DEFAULT_TASK,
    model: ModelSpec | None = None,
    precision: AnyPrecision = None,
    log: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> list[dict[str, Value | None]]:
    """Classifies several texts at once. A `prompt` that is a path may name a log or a request."""
    callbacks = Callbacks(on_event, cancel)
    if log and prompt:
        raise LoopError("a log brings its own prompt, so give one of the two")
    source = read_log_source(log) if log else None
    given = read_source(prompt, []) if isinstance(prompt, os.PathLike) else source
    if isinstance(given, LogSource):
        classifier = classifier_to_ship(given, model_to_use(given.log, model, precision), callbacks)
    else:
        model, folder = with_precision(model, precision), TaskFolder.named(task)
        given = given or (FileSource(Path(), str(prompt)) if prompt else folder.start_prompt([]))
        items = [item_of(text, folder.setup.text_columns) for text in texts]
        cells = (cell for item in items for cell in dict(item.fields).values() or [item.text])
        classifier = classifier_of(given, model or resolve_model(default_model(cells)), folder, [])
    template = classifier.template
    items = [item_of(text, template.setup.text_columns) for text in texts]
    (scored,) = scoring_pass(Job(callbacks=callbacks), {"": classifier}, items).scored
    return [dict.fromkeys(template.axes) | classifier.shipped(x).labels for x in scored.predictions]
