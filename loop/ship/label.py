"""`label` applies a classifier to a pile of any length, and `classify` to a few texts.

A pile is read a part at a time, so it needs no more memory as it grows.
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
from typing import Annotated, Any, NamedTuple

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
from loop.runlog.records import Item
from loop.ship.drift import AnswerShares, Shift, drift_notice, shares_on_c, shifts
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
_ANSWERED_BY = "answered_by"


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
    answered_by: dict[str, int]
    """With a fallback, this counts the rows that each classifier answered."""
    drift: list[Shift]
    """These shares of the answers differ from those on C, by more than chance and
    enough to matter.
    """
    drift_notice: str | None

    @property
    def text(self) -> str:
        labels = listing([f"{name} ({rows:,})" for name, rows in self.counts.items()], 8)
        reused = count(self.replies_reused, "reply", "replies")
        by_model = [f"{name} ({rows:,})" for name, rows in self.answered_by.items()]
        lines = [
            f"Wrote {count(self.rows, 'row')} to {self.out}, model-labelled.",
            labels and f"Labels: {labels}.",
            self.blank and f"No text, and so no label: {count(self.blank, 'row')}.",
            self.unanswered and f"Left without a label: {causes_in_words(self.unanswered)}.",
            self.answered_by and f"Answered by: {listing(by_model)}.",
            self.replies_reused and f"Taken from the reply cache: {reused}.",
            self.tokens and f"Paid: {self.tokens:,} tokens, {dollars(self.cost)}.",
            self.drift_notice,
        ]
        return "\n".join(str(line) for line in lines if line)


def label_pile(
    pile: UnlabelledPool,
    source: LogSource,
    classifiers: Sequence[Predictor],
    out: Path,
    limits: CallLimits,
    callbacks: Callbacks,
) -> LabelledPile:
    """Labels a pile with a log's classifier. A second classifier takes the rows that it leaves."""
    require_new(out)
    # A fault anywhere in the file shows before anything is paid for.
    with pile.open() as table:
        rows = sum(1 for _ in table.rows)
    require_new(out, rows)
    first, *fallbacks = classifiers
    axes = list(first.template.axes)
    columns = _axis_columns(pile.header, axes, callbacks)
    title = f"{count(rows, 'row')} of {pile.path.name}: {first.source} on {first.model.name}"
    notices = [*pile.notices, *table.notices]
    job = Job(f"label {pile.path.resolve()}", title, notices, limits, callbacks)
    with opened(job, classifiers, pile.items) as session:
        for fallback in fallbacks:
            callbacks.notice(_fallback_forecast(source, fallback, pile, session))
        callbacks.working("Labelling", rows)
        labeller = _Labeller(pile, classifiers, session)
        labelled = labeller.rows()
        # Only the answers show whether a function, or a server, gives probabilities.
        opening = list(itertools.islice(labelled, _ROWS_AT_ONCE))
        sure = [axis for axis in axes if any(axis in row.answer.probabilities for row in opening)]
        header = [*pile.header, *columns.values()]
        more = [f"{columns[axis]}_confidence" for axis in sure] + [_ANSWERED_BY] * len(fallbacks)
        header += _axis_columns(header, more, callbacks).values()
        lines = (
            [
                *cells,
                *map(answer.labels.get, axes),
                *(_rounded(answer.confidence(axis)) for axis in sure),
                *[model] * len(fallbacks),
            ]
            for cells, answer, model in itertools.chain(opening, labelled)
        )
        write_table(out, header, lines)
        reused = session.take_provenance(first.model).replies_reused or 0
        paid = session.paid()
    # Another model's answers would differ from those on C even on the same traffic.
    is_measured = first.model.name == source.log.metadata.model or not (
        first.spec.differences(source.log.classifier(source.iteration))
    )
    drift = shifts(source, labeller.own_answers) if is_measured else []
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
        dict(labeller.answered_by) if fallbacks else {},
        drift,
        drift_notice(source, drift),
    )


def _fallback_forecast(
    source: LogSource, fallback: Predictor, pile: UnlabelledPool, session: Session
) -> str:
    """Says what the fallback may cost. Only the first classifier's answers will tell for sure."""
    on_c = shares_on_c(source)
    share = on_c.counts[None] / on_c.rows if on_c else 0
    sample = (x for at, x in enumerate(pile.items()) if int((at + 1) * share) > int(at * share))
    forecast = f": {session.forecast(fallback, sample)}" if fallback.model.is_metered else ""
    return (
        f"judging by C, {share:.0%} of the rows will go on to {fallback.source} on "
        f"{fallback.model.name}{forecast}"
    )


def _fallback(name: AnyPath, first: Predictor, callbacks: Callbacks) -> Predictor:
    fallback = classifier_to_ship(read_log_source(name), None, callbacks)
    own, other = (each.template.axes[each.template.primary] for each in (first, fallback))
    if (own.name, own.takes_several, {*own.labels}) != (
        other.name,
        other.takes_several,
        {*other.labels},
    ):
        raise LoopError(f"{fallback.source} has other labels than {first.source}")
    return fallback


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


class _LabelledRow(NamedTuple):
    cells: list[str]
    answer: Prediction
    model: str | None
    """This names the classifier that answered it."""


class _Labeller:
    def __init__(
        self, pile: UnlabelledPool, classifiers: Sequence[Predictor], session: Session
    ) -> None:
        self.counts = Counter[str]()
        self.unanswered = Counter[str]()
        self.answered_by = Counter[str]()
        self.own_answers = AnswerShares()
        """These are the first classifier's, before any row is sent on."""
        self.blank = 0
        self._pile = pile
        self._classifiers = classifiers
        self._session = session
        is_ambiguous = len({each.model.name for each in classifiers}) < len(classifiers)
        self._names = [
            f"{each.model.name} ({each.source})" if is_ambiguous else each.model.name
            for each in classifiers
        ]

    def rows(self) -> Iterator[_LabelledRow]:
        models, parts = [each.model for each in self._classifiers], itertools.count(1)
        at_once = _ROWS_IN_A_BATCH if self._session.limits.batch else _ROWS_AT_ONCE
        with self._pile.open() as table:
            while part := [cells for _, cells in itertools.islice(table.rows, at_once)]:
                yield from self._labelled(part)
                for model in models if next(parts) % _PARTS_REMEMBERED == 0 else ():
                    if isinstance(model, LocalModel):
                        model.embedder().forget()

    def _labelled(self, part: list[list[str]]) -> Iterator[_LabelledRow]:
        items = [*map(self._pile.item, part)]
        answers = iter(self._answers([item for item in items if item]))
        self.blank += items.count(None)
        self._session.callbacks.advance(items.count(None))
        for cells, item in zip(part, items, strict=True):
            prediction, model = next(answers) if item else (Prediction(), None)
            model = None if prediction.label is None else model
            self.counts.update(labels_in(prediction.label))
            self.unanswered.update(filter(None, [prediction.cause]))
            self.answered_by.update(filter(None, [model]))
            yield _LabelledRow(cells, prediction, model)

    def _answers(self, items: list[Item]) -> list[tuple[Prediction, str]]:
        first, *fallbacks = self._classifiers
        answers = [(first.shipped(x), self._names[0]) for x in self._session.predict(first, items)]
        for item, (prediction, _) in zip(items, answers, strict=True):
            self.own_answers.add(item, prediction.label)
        for fallback in fallbacks:  # It has the last word, so it does not abstain.
            left = [at for at, (prediction, _) in enumerate(answers) if prediction.label is None]
            given = self._session.predict(fallback, [items[at] for at in left], counted=False)
            for at, prediction in zip(left, given, strict=True):
                answers[at] = prediction, self._names[1]
        return answers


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
    fallback: Annotated[
        AnyPath | None, Option("A run that takes the rows on which the first abstains.", "LOG")
    ] = None,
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
    first = classifier_to_ship(source, model_to_use(source.log, model, precision), callbacks)
    classifiers = [first, _fallback(fallback, first, callbacks)] if fallback else [first]
    records = None if isinstance(pile, str | os.PathLike) else records_of(pile)
    with as_file(pile if records is None else records, "pile") as path:
        rows = UnlabelledPool(_pool_file(path, text, encoding, sheet), source.log.metadata)
        write = partial(label_pile, rows, source, classifiers, limits=spending, callbacks=callbacks)
        return _in_memory(write, records, callbacks) if out is None else write(Path(out))


def _in_memory(
    write: Callable[[Path], LabelledPile], given: list[Record] | None, callbacks: Callbacks
) -> RowList:
    """Returns the labelled rows. Those that were given in memory keep their values and order."""
    with tempfile.TemporaryDirectory() as scratch:
        result = write(Path(scratch, "labelled.jsonl"))
        labelled = [*map(json.loads, result.out.read_bytes().splitlines())]
    if result.drift_notice:
        callbacks.warn(result.drift_notice)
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
