"""Asks the models again about a sample of a log's rows, past every cache."""

import hashlib
import os
import random
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loop.axes.axis import shown
from loop.errors import LoopError
from loop.events import Callbacks
from loop.folders import cache_folder
from loop.inference import logged
from loop.inference.limits import CallLimits
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.metrics.counts import Value
from loop.models.resolution import ModelSpec
from loop.outputs import ANYTHING, write_file
from loop.present.numbers import count, dollars
from loop.results import Result
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.comparisons import VARIANT_IDS
from loop.runlog.items import Item
from loop.runlog.reader import AnyLog, RunLog
from loop.runlog.records import SPLITS

DEFAULT_ROWS = 50


@dataclass(frozen=True)
class Disagreement:
    id: str
    source: str
    """The prompt that it was asked under."""
    logged: Value | None
    now: Value | None


@dataclass(frozen=True)
class RerunResult(Result):
    rows: int
    agreed: int
    """The rows that got the log's answer again, under every prompt that was asked."""
    sources: list[str]
    disagreements: list[Disagreement]
    tokens: int
    cost: float | None

    @property
    def text(self) -> str:
        lines = [f"{self.agreed:,} of {count(self.rows, 'row')} got the log's answers again."]
        lines += [
            f"  {row.id}, {row.source}: the log has {shown(row.logged)}, and now {shown(row.now)}"
            for row in self.disagreements[:10]
        ]
        if self.disagreements:
            lines.append(
                "A hosted model wavers on a few rows, and a local one on none. More than that "
                "means that the model has changed, or that the log's answers are not its own."
            )
        if self.tokens:
            lines.append(f"Paid: {self.tokens:,} tokens, {dollars(self.cost)}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class _Logged:
    id: str
    item: Item
    answers: list[Value | None]
    """On the primary axis, of each entrant."""


def rerun_log(
    log: AnyLog, rows: int, model: ModelSpec | None, limits: CallLimits, callbacks: Callbacks
) -> RerunResult:
    predictors, tiers = _logged(log, model)
    job = f"rerun {log.path.resolve()} {rows}"
    note = cache_folder() / "unfinished" / hashlib.sha256(os.fsencode(job)).hexdigest()[:32]
    number = _secret_number(note)
    with Session(limits, callbacks, job, sample=number, checkpoints=True) as session:
        session.open(*predictors)
        sample = _sample(tiers, rows, random.Random(number))
        items = [row.item for row in sample]
        sources = [f"{each.source} on {each.model.name}" for each in predictors]
        work = f"Asking again about {count(len(sample), 'row')}: {' and '.join(sources)}"
        estimates = (session.forecast(each, items) for each in predictors)
        session.require_room(session.announce(work, estimates))
        axis = predictors[0].template.primary
        answers = [
            [given.labels.get(axis) for given in session.predict(each, items, "Asking again")]
            for each in predictors
        ]
        paid = session.paid()
    note.unlink()
    by_row = [
        [
            Disagreement(row.id, source, then, now)
            for source, then, now in zip(sources, row.answers, given, strict=True)
            if then != now
        ]
        for row, given in zip(sample, zip(*answers, strict=True), strict=True)
    ]
    found = [each for own in by_row for each in own]
    return RerunResult(len(sample), by_row.count([]), sources, found, paid.usage.tokens, paid.cost)


def _secret_number(note: Path) -> int:
    """No forger can know the sample, and no cached reply has this number. A cut keeps it."""
    with suppress(OSError, ValueError):
        return int(note.read_bytes())
    number = 1 + secrets.randbelow(2**52)
    write_file(note, str(number), replaces=ANYTHING)
    return number


def _sample(tiers: list[list[_Logged]], size: int, chance: random.Random) -> list[_Logged]:
    """Up to half are rows whose answers differ, since a verdict is made of those."""
    sample: list[_Logged] = []
    for tier in tiers:
        room, mixed = size - len(sample), chance.sample(range(len(tier)), len(tier))
        differing = [at for at in mixed if tier[at].answers[0] != tier[at].answers[-1]]
        chosen = list(dict.fromkeys([*differing[: (room + 1) // 2], *mixed]))[:room]
        sample += [tier[at] for at in sorted(chosen)]
    return sample


def _logged(log: AnyLog, model: ModelSpec | None) -> tuple[list[Predictor], list[list[_Logged]]]:
    """The entrants, and their rows in tiers: those of the verdict first."""
    if isinstance(log, RunLog):
        return _of_run(log, model)
    predictors = list(logged.of_comparison(log.metadata, model).values())
    return predictors, [_of_comparison(log) if isinstance(log, ComparisonLog) else _of_sheets(log)]


def _of_run(log: RunLog, model: ModelSpec | None) -> tuple[list[Predictor], list[list[_Logged]]]:
    a, b = logged.baseline_and_winner(log, model).values()
    logged.require_known_request(log, a.model)
    if not log.has_predictions:
        raise LoopError(f"{log.path} holds no answers to compare with")
    if log.waiting_request:
        raise LoopError(f"{log.path} is waiting for a proposer, who may learn nothing of B or C")
    axis = log.metadata.primary_axis or ""
    given = [log.iterations[at].predictions or {} for at in sorted({0, log.best})]
    tiers = [
        [
            _Logged(f"{split} {row.id}", Item.of(row), [own[split][axis][at] for own in given])
            for at, row in enumerate(log.metadata.scored_rows[split])
        ]
        for split in reversed(SPLITS)
        if split in given[-1]
    ]
    return [a, b][: len(given)], tiers


def _of_comparison(log: ComparisonLog) -> list[_Logged]:
    if log.summary is None:
        raise LoopError(f"{log.path} is unfinished; `loop resume` continues it")
    given = [log.answers[side].predictions[log.metadata.primary_axis or ""] for side in VARIANT_IDS]
    rows = zip(log.metadata.rows, *given, strict=True)
    return [_Logged(row.id, Item.of(row), [a, b]) for row, a, b in rows]


def _of_sheets(log: SettlementLog) -> list[_Logged]:
    rows = ((row, log.metadata.patterns[row.pattern]) for row in log.drawn.values())
    return [_Logged(r.id, Item(r.text, tuple(r.fields.items())), [p.a, p.b]) for r, p in rows]
