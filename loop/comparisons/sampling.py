"""Draws a settlement's sheet from a pool of unlabelled rows.

Both variants, and any judge, answer each distinct text of the pool. The sheet is then a stratified
sample of the texts whose labels would tell the most.
"""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from loop.comparisons.settle_result import Settlement, answered_pool
from loop.comparisons.sheets import (
    OpenComparison,
    SettlementHistory,
    TextKey,
    analyse,
    cells_key,
    known_labels,
    path_from,
    row_key,
    write_sheet,
)
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.scoring import Job, scoring_pass
from loop.inference.seen_rows import Exposure
from loop.metrics.counts import Value, key_of
from loop.metrics.stratified import STRATA, draw_order
from loop.models.model import Model
from loop.runlog.comparisons import (
    DrawnRow,
    Paid,
    Pattern,
    SettlementMetadata,
    Sheet,
    Variant,
    VariantId,
)
from loop.runlog.derived import now
from loop.runlog.journal import Journal
from loop.runlog.reader import SettlementLog, read_as
from loop.runlog.records import Item, Provenance
from loop.runlog.setup import ObjectiveSettings, TunedOn
from loop.tables.duplicates import cluster
from loop.tables.text_files import MAX_ROWS
from loop.task.pool import UnlabelledPool, remember_draw
from loop.text import count, listing, text_key

Answers = list[Value | None]


@dataclass(frozen=True)
class PoolText:
    """One distinct text of a pool, with how often the pool has it."""

    text: str
    fields: tuple[tuple[str, str], ...]
    group: str | None
    """Its group. This is also `None` for a text that several groups have."""
    repeats: int
    copies: int = 1
    """The rows that have this text or a near-duplicate of it."""

    @property
    def item(self) -> Item:
        return Item(self.text, self.fields)

    @property
    def key(self) -> TextKey:
        return cells_key([text for _, text in self.fields] or [self.text])


def usable_texts(
    pool: UnlabelledPool, group_column: str | None, exposure: Exposure, salt: str
) -> tuple[list[PoolText], list[str]]:
    """Return the texts that no variant was tuned on, and notices about the rest.

    Their order is random, favours common texts, and changes little as the pool grows.
    """
    read, blank, notices = _read(pool, group_column)
    unseen = exposure.unseen(read)
    tuned = sum(row.repeats for row in read) - sum(row.repeats for row in unseen)
    left_out = {"without text": blank, "that a prompt was tuned on": tuned}
    reasons = [f"left out {count(n, 'row')} {why}" for why, n in left_out.items() if n]
    if not unseen:
        raise LoopError(f"{pool.path} has no row to settle on: {'; '.join(reasons)}")
    texts = _with_copies(_across_groups(unseen))
    if repeats := sum(row.repeats - 1 for row in texts):
        reasons.append(
            f"{count(repeats, 'row repeats', 'rows repeat')} a text, which is labelled once and "
            "weighted by its count"
        )
    notices += [f"{pool.path.name}: {each}" for each in reasons]
    luck = np.array([int(digest(salt, text_key(row.text)), 16) / 16**32 for row in texts])
    order = draw_order(luck, np.array([row.repeats for row in texts]))
    return [texts[at] for at in order], list(dict.fromkeys(notices))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _read(pool: UnlabelledPool, group_column: str | None) -> tuple[list[PoolText], int, list[str]]:
    """Return each text once for each of its groups, the number of blank rows, and the notices."""
    items: dict[tuple[str, str], Item] = {}
    repeats, blank = Counter[tuple[str, str]](), 0
    with pool.open() as table:
        group_at = table.find(group_column) if group_column else None
        for _, cells in table.rows:
            if (item := pool.item(cells)) is None:
                blank += 1
                continue
            key = text_key(item.text), "" if group_at is None else text_key(cells[group_at])
            items.setdefault(key, item)
            repeats[key] += 1
            if len(items) > MAX_ROWS:
                raise LoopError(f"{pool.path} is over the limit of {MAX_ROWS:,} rows to settle on")
    notices = [*pool.notices, *table.notices]
    if group_column and group_at is None:
        notices.append(f"{pool.path.name} has no {group_column}, so its rows count as independent")
    rows = [PoolText(x.text, x.fields, key[1] or None, repeats[key]) for key, x in items.items()]
    return rows, blank, notices


def _across_groups(rows: list[PoolText]) -> list[PoolText]:
    merged: dict[TextKey, PoolText] = {}
    for row in rows:
        if first := merged.get(key := row.key):
            group = first.group if first.group == row.group else None
            merged[key] = replace(first, group=group, repeats=first.repeats + row.repeats)
        else:
            merged[key] = row
    return list(merged.values())


def _with_copies(rows: list[PoolText]) -> list[PoolText]:
    firsts = cluster(rows)
    sizes = np.bincount(firsts, [row.repeats for row in rows])
    return [replace(row, copies=int(sizes[at])) for row, at in zip(rows, firsts, strict=True)]


@dataclass(frozen=True)
class AnsweredTexts:
    texts: list[PoolText]
    variants: dict[str, Variant]
    """The classifiers, keyed `a`, `b` and, if there is one, `judge`."""
    patterns: list[Pattern]
    """The distinct sets of answers."""
    places: list[int]
    """For each text, the index of its pattern."""
    paid: Paid
    provenance: Provenance


def answer_texts(
    variants: dict[VariantId, Predictor],
    judge: Model | None,
    texts: list[PoolText],
    notices: list[str],
    limits: CallLimits,
    callbacks: Callbacks,
) -> AnsweredTexts:
    predictors: dict[str, Predictor] = {"a": variants["a"], "b": variants["b"]}
    names = {name: f"{each.source} on {each.model.name}" for name, each in predictors.items()}
    if judge:
        predictors["judge"] = replace(variants["a"].on(judge), calibration=None)
        names["judge"] = "the judge"
    records = {name: predictor.record for name, predictor in predictors.items()}
    title = f"Asking {listing([*names.values()])} about {count(len(texts), 'text')}"
    done = scoring_pass(
        Job(f"settle {digest(records)}", title, notices, limits, callbacks),
        {f"Asking {names[side]} ({side})": each for side, each in predictors.items()},
        [row.item for row in texts],
        compares=True,
    )
    a, b = (each.provenance for each in done.scored[:2])
    provenance = Provenance(
        served_models=list(dict.fromkeys(a.served_models + b.served_models)),
        replies_reused=sum(each.provenance.replies_reused or 0 for each in done.scored),
    )
    patterns = _patterns(texts, [list(each.answers) for each in done.scored])
    return AnsweredTexts(texts, records, *patterns, done.paid, provenance)


def _patterns(texts: list[PoolText], answers: list[Answers]) -> tuple[list[Pattern], list[int]]:
    known: dict[Hashable, int] = {}
    examples: dict[int, dict[str, Value | None]] = {}
    sizes, places = Counter[int](), []
    for row, given in zip(texts, zip(*answers, strict=True), strict=True):
        place = known.setdefault(tuple(map(key_of, given)), len(known))
        examples.setdefault(place, dict(zip(("a", "b", "judge"), given, strict=False)))
        sizes[place] += row.repeats
        places.append(place)
    return [Pattern(**given, rows=sizes[place]) for place, given in examples.items()], places


@dataclass(frozen=True)
class SheetRequest:
    """The sheet that the user asked for."""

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
    """Draw and write a sheet. The same comparison on the same pool adds it to the existing log."""
    comparison, exposure = request.comparison, request.comparison.exposure()
    group_column = comparison.log.metadata.columns.group
    texts, notices = usable_texts(request.pool, group_column, exposure, comparison.log.id)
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
    drawn = {row.text for row in (*new, *(log.drawn.values() if log else ()))}
    # A repeated text is as likely to turn up in a random sample as in a sheet.
    single = [row.text for row in texts if row.repeats == 1]
    remember_draw(
        metadata.run_id, [x for x in single if x in drawn], [x for x in single if x not in drawn]
    )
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
    """Return the rows that are newly drawn, and those that a person is asked about."""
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
    """Take the next texts of each stratum, which are a random sample of it.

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
        unused_labels=source.metadata.unused_labels,
        notices=notices,
        margin=request.margin,
        settles=source.path.name,
        settles_id=request.comparison.log.id,
        iteration=request.comparison.iteration,
        pile=pool.path.name,
        pile_hash=digest([(row.key, row.group, row.repeats) for row in answered.texts]),
        counts_repeats=True,
        sheet_columns=[pool.header[at] for at in pool.text_places],
        usual_labels=request.comparison.usual_labels(),
        patterns=answered.patterns,
    )


def _is_same(earlier: SettlementMetadata, new: SettlementMetadata) -> bool:
    fields = ("pile_hash", "patterns", "objective", "margin", "sheet_columns")
    differences = (earlier.classifier(x).differences(new.classifier(x)) for x in new.variants)
    return not any(differences) and all(getattr(earlier, x) == getattr(new, x) for x in fields)
