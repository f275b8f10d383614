"""Runs both sides over a pile, and draws the rows whose labels would tell the most."""

import hashlib
import json
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loop.analysis.settlement import Settlement, answered_pool
from loop.decide.pool import UnlabelledPool
from loop.decide.settle.open_comparison import OpenComparison
from loop.decide.settle.sheets import write_sheet
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.metrics.counts import Value
from loop.metrics.influence import key_of
from loop.metrics.stratified import STRATA
from loop.models.model import Model
from loop.present.numbers import count, listing
from loop.runlog.assemble import now
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.comparisons import DrawnRow, Paid, Pattern, SettlementMetadata, Sheet, VariantId
from loop.runlog.items import Item
from loop.runlog.journal import Journal
from loop.runlog.setup import ObjectiveSettings
from loop.tables.limits import MAX_ROWS
from loop.words import text_key


@dataclass(frozen=True)
class Draw:
    """As the user asked for it."""

    question: OpenComparison
    predictors: dict[VariantId, Predictor]
    judge: Model | None
    objective: ObjectiveSettings
    margin: float | None
    pile: UnlabelledPool
    rows: int
    out: Path


@dataclass(frozen=True)
class _PoolRow:
    item: Item
    group: str | None


def draw_sheet(
    draw: Draw, earlier: Sequence[SettlementLog], limits: CallLimits, callbacks: Callbacks
) -> Path:
    """Returns the settlement's log. The same question on the same pile adds a sheet to its log."""
    rows, notices = _usable_rows(draw)
    predictors = list(draw.predictors.values())
    if draw.judge:
        predictors.append(replace(predictors[0], model=draw.judge))
    answers, paid = _answers(predictors, [row.item for row in rows], notices, limits, callbacks)
    patterns, places = _patterns(answers)
    metadata = _metadata(draw, predictors, rows, patterns, notices, paid)
    log = next((each for each in reversed(earlier) if _is_same(each.metadata, metadata)), None)
    metadata, path = (log.metadata, log.path) if log else (metadata, draw.question.next_path())
    sheet = _sheet(draw, metadata, rows, places, log)
    if len(sheet.rows) < draw.rows:
        callbacks.notice(f"the pile has only {count(len(sheet.rows), 'row')} left to draw")
    with Journal(path) as journal:
        journal.begin(metadata, log, callbacks)
        # First, or a person could fill in a sheet that no log knows.
        journal.append(sheet)
    write_sheet(draw.out, metadata, sheet)
    remember_variants(metadata.run_id, draw.predictors)
    return path


def _usable_rows(draw: Draw) -> tuple[list[_PoolRow], list[str]]:
    """Each distinct text once, in an order that is random and does not depend on the file's."""
    tuned, pile = draw.question.tuned_rows(), draw.pile
    texts, groups = {text_key(row.text) for row in tuned}, {row.group for row in tuned} - {None}
    rows: dict[str, _PoolRow] = {}
    left_out = dict.fromkeys(
        ("without text", "that a prompt was tuned on", "whose text is repeated"), 0
    )
    with pile.open() as table:
        group_column = draw.question.log.metadata.columns.group
        group_at = table.find(group_column) if group_column else None
        for _, cells in table.rows:
            item, group = pile.item(cells), None if group_at is None else text_key(cells[group_at])
            if item is None:
                left_out["without text"] += 1
            elif (key := text_key(item.text)) in texts or group in groups:
                left_out["that a prompt was tuned on"] += 1
            elif key in rows:
                left_out["whose text is repeated"] += 1
            elif len(rows) == MAX_ROWS:
                raise LoopError(f"{pile.path} is over the limit of {MAX_ROWS:,} rows to settle on")
            else:
                rows[key] = _PoolRow(item, group or None)
    reasons = [f"left out {count(n, 'row')} {why}" for why, n in left_out.items() if n]
    if not rows:
        raise LoopError(f"{pile.path} has no row to settle on: {'; '.join(reasons)}")
    notices = [*pile.notices, *table.notices, *(f"{pile.path.name}: {each}" for each in reasons)]
    if group_column and group_at is None:
        notices.append(f"{pile.path.name} has no {group_column}, so its rows count as independent")
    salt = draw.question.id
    order = sorted(rows, key=lambda key: digest(salt, key))
    return [rows[key] for key in order], list(dict.fromkeys(notices))


def _answers(
    predictors: list[Predictor],
    items: list[Item],
    notices: list[str],
    limits: CallLimits,
    callbacks: Callbacks,
) -> tuple[list[list[Value | None]], Paid]:
    """On the primary axis: a's, b's and any judge's."""
    job = f"settle {digest([predictor.record for predictor in predictors])}"
    names = ["A", "B", "the judge"][: len(predictors)]
    with Session(limits, callbacks, job, checkpoints=True) as session:
        session.open(*predictors)
        expected = session.announce(
            f"Asking {listing(names)} about {count(len(items), 'row')}",
            (session.forecast(predictor, items) for predictor in predictors),
            notices,
        )
        session.require_room(expected)
        axis, answers = predictors[0].template.primary, []
        for name, predictor in zip(names, predictors, strict=True):
            predictions = session.predict(predictor, items, f"Asking {name}")
            answers.append([each.labels.get(axis) for each in predictions])
        return answers, session.paid()


def _patterns(answers: list[list[Value | None]]) -> tuple[list[Pattern], list[int]]:
    """The distinct sets of answers, and each row's place among them."""
    places: dict[Hashable, int] = {}
    found: list[list[Value | None]] = []
    sizes: list[int] = []
    of_rows = []
    for given in zip(*answers, strict=True):
        place = places.setdefault(tuple(map(key_of, given)), len(places))
        if place == len(found):
            found.append([*given, None])
            sizes.append(0)
        sizes[place] += 1
        of_rows.append(place)
    patterns = [
        Pattern(a=x[0], b=x[1], judge=x[2], rows=n) for x, n in zip(found, sizes, strict=True)
    ]
    return patterns, of_rows


def _metadata(
    draw: Draw,
    predictors: list[Predictor],
    rows: list[_PoolRow],
    patterns: list[Pattern],
    notices: list[str],
    paid: Paid,
) -> SettlementMetadata:
    source, pile = draw.question.log, draw.pile
    return SettlementMetadata(
        **dict(source.metadata.without_rows()) | dict(paid),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=source.metadata.task,
        columns=source.metadata.columns,
        objective=draw.objective,
        notices=notices,
        a=predictors[0].record,
        b=predictors[1].record,
        judge=predictors[2].record if draw.judge else None,
        margin=draw.margin,
        settles=source.path.name,
        settles_id=draw.question.id,
        pile=pile.path.name,
        pile_hash=digest([(row.item.text, row.group) for row in rows]),
        sheet_columns=[pile.header[at] for at in pile.text_places],
        usual_labels=draw.question.usual_labels(),
        patterns=patterns,
    )


def _is_same(earlier: SettlementMetadata, new: SettlementMetadata) -> bool:
    fields = ("pile_hash", "patterns", "objective", "margin", "sheet_columns")
    return all(getattr(earlier, field) == getattr(new, field) for field in fields)


def _sheet(
    draw: Draw,
    metadata: SettlementMetadata,
    rows: list[_PoolRow],
    patterns: list[int],
    log: SettlementLog | None,
) -> Sheet:
    """The rows are in random order, so the next few of each stratum are a random sample of it."""
    pile = answered_pool(metadata)
    taken = Settlement(log).taken() if log else [0] * len(STRATA)
    wanted = pile.allocation(draw.rows, taken)
    groups = {name: at for at, name in enumerate(dict.fromkeys(row.group for row in rows))}
    strata, drawn = pile.strata[patterns], []
    for stratum, start, more in zip(STRATA, taken, wanted, strict=True):
        for at in (strata == stratum).nonzero()[0][start : start + more]:
            item, group = rows[at].item, rows[at].group
            drawn.append(
                DrawnRow(
                    # A spreadsheet takes this for neither a number nor a date.
                    id=f"r{digest(metadata.run_id, item.text)[:12]}",
                    text=item.text,
                    fields=dict(item.fields),
                    pattern=patterns[at],
                    group=None if group is None else groups[group],
                )
            )
    if not drawn:
        raise LoopError(f"every row of {draw.pile.path} is in a sheet already; give a larger pile")
    return Sheet(timestamp=now(), name=draw.out.name, rows=sorted(drawn, key=lambda row: row.id))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]
