"""Stratified sampling: draws the rows of an answered pool whose labels would tell the most."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loop.analysis.settlement import Settlement, answered_pool
from loop.decide.pool import UnlabelledPool
from loop.decide.settle.answering import AnsweredTexts, answer_texts
from loop.decide.settle.history import SettlementHistory, path_from
from loop.decide.settle.interim_analysis import analyse, known_labels
from loop.decide.settle.open_comparison import OpenComparison
from loop.decide.settle.sheets import TextKey, row_key, write_sheet
from loop.decide.settle.traffic import PoolText, digest, usable_texts
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.predictor import Predictor
from loop.metrics.stratified import STRATA
from loop.models.model import Model
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.comparisons import DrawnRow, SettlementMetadata, Sheet, VariantId
from loop.runlog.journal import Journal
from loop.runlog.reader import read_as
from loop.runlog.setup import ObjectiveSettings, TunedOn


@dataclass(frozen=True)
class SheetRequest:
    """As the user asked for it."""

    comparison: OpenComparison
    predictors: dict[VariantId, Predictor]
    judge: Model | None
    objective: ObjectiveSettings
    margin: float | None
    pool: UnlabelledPool
    rows: int
    out: Path


def draw_sheet(
    request: SheetRequest, history: SettlementHistory, limits: CallLimits, callbacks: Callbacks
) -> SettlementLog:
    """The same comparison on the same pool adds a sheet to its log."""
    comparison, exposure = request.comparison, request.comparison.exposure()
    group_column = comparison.log.metadata.columns.group
    texts, notices = usable_texts(request.pool, group_column, exposure, comparison.id)
    answered = answer_texts(request.predictors, request.judge, texts, notices, limits, callbacks)
    metadata = _metadata(request, answered, notices, TunedOn(is_complete=exposure.is_complete))
    log = next((each for each in reversed(history.logs) if _is_same(each.metadata, metadata)), None)
    metadata, path = (log.metadata, log.path) if log else (metadata, comparison.next_path())
    new, asked = _choose_rows(request, metadata, answered, log, history, callbacks)
    sheet = Sheet(
        timestamp=now(),
        name=request.out.name,
        path=path_from(path, request.out),
        rows=sorted(new, key=lambda row: row.id),
        asked=None if asked == new else sorted(row.id for row in asked),
    )
    with Journal(path) as journal:
        journal.begin(metadata, log, callbacks)
        # First, or a person could fill in a sheet that no log knows.
        journal.append(sheet)
    remember_variants(metadata.run_id, request.predictors)
    if asked:
        write_sheet(request.out, metadata, asked)
    else:
        log = read_as(SettlementLog, path)
        analyse(log, known_labels(log, history), history, callbacks)
    return read_as(SettlementLog, path)


def _choose_rows(
    request: SheetRequest,
    metadata: SettlementMetadata,
    answered: AnsweredTexts,
    log: SettlementLog | None,
    history: SettlementHistory,
    callbacks: Callbacks,
) -> tuple[list[DrawnRow], list[DrawnRow]]:
    """The rows that are newly drawn, and those that a person is asked about."""
    labelled = set(history.labels())
    covered = labelled | history.being_labelled([Path(), request.out.parent])
    earlier = sorted(log.drawn.values(), key=lambda row: row.id) if log else []
    lost = [row for row in earlier if row_key(row) not in covered][: request.rows]
    taken = Settlement(log).taken() if log else [0] * len(STRATA)
    new = _draw(metadata, answered, taken, request.rows - len(lost), covered)
    asked = lost + [row for row in new if row_key(row) not in covered]
    if not (new or asked):
        raise LoopError(f"every row of {request.pool.path} is in a sheet; give a larger pile")
    if lost:
        callbacks.notice(f"writing {count(len(lost), 'row')} again, whose sheet is gone")
    if reused := sum(row_key(row) in labelled for row in new):
        callbacks.notice(f"reusing {count(reused, 'label')} from earlier sheets")
    if len(asked) < request.rows:
        callbacks.notice(f"the pile has only {count(len(asked), 'row')} left to label")
    return new, asked


def _draw(
    metadata: SettlementMetadata,
    answered: AnsweredTexts,
    taken: list[int],
    wanted: int,
    covered: set[TextKey],
) -> list[DrawnRow]:
    """The texts are in random order, so the next few of each stratum are a random sample of it.

    Those that are `covered` cost nobody any work, and do not count toward `wanted`.
    """
    pool, texts = answered_pool(metadata), answered.texts
    queues = [np.flatnonzero(pool.strata[answered.places] == stratum) for stratum in STRATA]
    chosen: list[int] = []
    while any(more := pool.allocation(wanted, taken, [*map(len, queues)])):
        batch = [at for s in STRATA for at in queues[s][taken[s] : taken[s] + more[s]]]
        taken = [taken[stratum] + more[stratum] for stratum in STRATA]
        wanted -= sum(texts[at].key not in covered for at in batch)
        chosen += batch
    groups = {name: at for at, name in enumerate(dict.fromkeys(row.group for row in texts))}

    def drawn(row: PoolText, pattern: int) -> DrawnRow:
        return DrawnRow(
            # A spreadsheet takes this for neither a number nor a date.
            id=f"r{digest(metadata.run_id, row.text)[:12]}",
            text=row.text,
            fields=dict(row.fields),
            pattern=pattern,
            group=None if row.group is None else groups[row.group],
            repeats=row.repeats,
            copies=row.copies,
        )

    return [drawn(texts[at], answered.places[at]) for at in chosen]


def _metadata(
    request: SheetRequest, answered: AnsweredTexts, notices: list[str], tuned_on: TunedOn
) -> SettlementMetadata:
    source, pool = request.comparison.log, request.pool
    return SettlementMetadata(
        **dict(source.metadata.without_rows()) | answered.variants,
        **dict(answered.paid) | dict(answered.provenance),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=source.metadata.task,
        columns=source.metadata.columns,
        objective=request.objective,
        tuned_on=tuned_on,
        notices=notices,
        margin=request.margin,
        settles=source.path.name,
        settles_id=request.comparison.id,
        pile=pool.path.name,
        pile_hash=digest([(row.key, row.group, row.repeats) for row in answered.texts]),
        counts_repeats=True,
        sheet_columns=[pool.header[at] for at in pool.text_places],
        usual_labels=request.comparison.usual_labels(),
        patterns=answered.patterns,
    )


def _is_same(earlier: SettlementMetadata, new: SettlementMetadata) -> bool:
    fields = ("pile_hash", "patterns", "objective", "margin", "sheet_columns")
    return all(getattr(earlier, field) == getattr(new, field) for field in fields)
