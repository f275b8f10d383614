"""Asks the models again about a sample of a log's rows, past every cache."""

import random
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace

from loop.atomic import write_atomically
from loop.decide import contenders
from loop.decide.asking import CallLimits, Desk, open_desk
from loop.decide.contenders import Entrant
from loop.errors import LoopError
from loop.events import Callbacks
from loop.metrics.counts import Value
from loop.models.function import FunctionModel
from loop.models.resolution import ModelSpec
from loop.present.numbers import count
from loop.results import Result
from loop.runlog.comparisons import VARIANT_IDS
from loop.runlog.items import Item
from loop.runlog.question_reader import AnyLog, ComparisonLog, SettlementLog
from loop.runlog.reader import RunLog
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


@dataclass(frozen=True)
class _Logged:
    id: str
    item: Item
    answers: list[Value | None]
    """On the primary axis, of each entrant."""


def rerun_log(
    log: AnyLog, rows: int, model: ModelSpec | None, spending: CallLimits, callbacks: Callbacks
) -> RerunResult:
    entrants, tiers = _logged(log, model)
    entrants = [_uncached(entrant) for entrant in entrants]
    with open_desk(spending, callbacks, f"rerun {log.path.resolve()} {rows}") as desk:
        desk.sample = _secret_number(desk)
        sample = _sample(tiers, rows, random.Random(desk.sample))
        items, askers = [row.item for row in sample], desk.open(entrants)
        sources = [f"{entrant.source} on {entrant.model.name}" for entrant in entrants]
        work = f"Asking again about {count(len(sample), 'row')}: {' and '.join(sources)}"
        desk.require_room(desk.announce(work, (asker.forecast(items) for asker in askers)))
        callbacks.working("Asking again", len(items) * len(askers))
        axis = entrants[0].call_format.primary
        answers = [[answer.labels.get(axis) for answer in asker.ask(items)] for asker in askers]
        paid = desk.paid()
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


def _secret_number(desk: Desk) -> int:
    """No forger can know the sample, and no cached reply has this number. A cut keeps it."""
    note = desk.checkpoints.folder / "number"
    with suppress(OSError, ValueError):
        return int(note.read_bytes())
    number = 1 + secrets.randbelow(2**52)
    write_atomically(note, str(number).encode())
    return number


def _uncached(entrant: Entrant) -> Entrant:
    if isinstance(entrant.model, FunctionModel):
        return replace(entrant, model=replace(entrant.model, cache_name=None))
    return entrant


def _sample(tiers: list[list[_Logged]], size: int, chance: random.Random) -> list[_Logged]:
    """Up to half are rows whose answers differ, since a verdict is made of those."""
    sample: list[_Logged] = []
    for tier in tiers:
        room, mixed = size - len(sample), chance.sample(range(len(tier)), len(tier))
        differing = [at for at in mixed if tier[at].answers[0] != tier[at].answers[-1]]
        chosen = list(dict.fromkeys([*differing[: (room + 1) // 2], *mixed]))[:room]
        sample += [tier[at] for at in sorted(chosen)]
    return sample


def _logged(log: AnyLog, model: ModelSpec | None) -> tuple[list[Entrant], list[list[_Logged]]]:
    """The entrants, and their rows in tiers: those of the verdict first."""
    if isinstance(log, RunLog):
        return _of_run(log, model)
    entrants = list(contenders.of_question(log.metadata, model).values())
    return entrants, [_of_comparison(log) if isinstance(log, ComparisonLog) else _of_sheets(log)]


def _of_run(log: RunLog, model: ModelSpec | None) -> tuple[list[Entrant], list[list[_Logged]]]:
    a, b = contenders.baseline_and_winner(log, model).values()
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
