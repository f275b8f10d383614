"""`rerun` asks the models again about a sample of a log's rows, past every cache."""

import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from loop.axes.axis import shown
from loop.comparisons.asking import checked_rows, fresh_sample
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.scoring import Job, scoring_pass
from loop.inference.sources import LogOrIteration, LogSource, read_any_iteration
from loop.metrics.comparison import AskedAgain, chance_of_sampling
from loop.metrics.counts import Value
from loop.models.model import LocalModel
from loop.models.resolution import ModelSpec, OwnModel
from loop.options import Option, takes
from loop.reports.findings import total
from loop.reports.kinds import verify_any
from loop.reports.wording import altered_sentence
from loop.results import Result
from loop.runlog.comparisons import VARIANT_IDS, Paid, VariantId
from loop.runlog.reader import AnyLog, ComparisonLog, RunLog, SettlementLog
from loop.runlog.records import SPLITS, Item
from loop.text import count, dollars, listing

DEFAULT_ROWS = 50
FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Disagreement:
    id: str
    source: str
    """The row was asked under this prompt."""
    logged: Value | None
    now: Value | None


@dataclass(frozen=True)
class RerunResult(Result):
    ok: bool
    """The model's own sampling could explain every disagreement."""
    rows: int
    agreed: int
    """This many rows got the log's answer again, under every prompt that was asked."""
    wavered: int | None
    """This many got two different answers just now. It is `None` if they were asked only once."""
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
        if self.wavered is not None:
            wavered = count(self.wavered, "row")
            lines.append(f"Asked a second time, the model differed from itself on {wavered}.")
        if not self.ok:
            lines.append(
                "That is more disagreement than the model's own sampling explains. Either the "
                "model has changed, or the log's answers are not its own."
            )
        elif self.disagreements:
            lines.append("On this many rows, that cannot be told from the model's own sampling.")
        if self.tokens:
            lines.append(f"Paid: {self.tokens:,} tokens, {dollars(self.cost)}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class _Logged:
    id: str
    item: Item
    answers: tuple[Value | None, ...]
    """These are on the primary axis, one under each prompt."""

    @property
    def differs(self) -> bool:
        return self.answers[0] != self.answers[-1]


@dataclass(frozen=True)
class _Tier:
    """A tier holds the rows of one split, or of all the sheets."""

    rows: list[_Logged]
    differing_share: float
    """The prompts differ on this share of the rows that these stand for."""

    @classmethod
    def of(cls, rows: list[_Logged]) -> "_Tier":
        return cls(rows, sum(row.differs for row in rows) / len(rows))


def rerun_log(
    log: AnyLog,
    iteration: int | None,
    rows: int,
    model: ModelSpec | None,
    limits: CallLimits,
    callbacks: Callbacks,
) -> RerunResult:
    """Checks a log. Where an answer differs it asks again, to learn how much the model samples."""
    predictors, tiers = _logged(log, iteration, model)
    name = f"rerun {log.path.resolve()} {iteration} {rows}"
    with fresh_sample(name) as number:
        tiers = _sampled(tiers, rows, random.Random(number))
        sample = [row for tier in tiers for row in tier.rows]
        job = Job(name, limits=limits, callbacks=callbacks, sample=number)
        now, paid = _ask(job, predictors, sample, "Asking again")
        differed = [row.answers != given for row, given in zip(sample, now, strict=True)]
        ok, wavered, payments = not any(differed), None, [paid]
        if not ok and not all(isinstance(each.model, LocalModel) for each in predictors):
            job = replace(job, limits=_remaining_budget(limits, paid), sample=number + 1)
            again, paid = _ask(job, predictors, sample, "Asking a second time")
            payments.append(paid)
            wavered = sum(one != other for one, other in zip(now, again, strict=True))
            ok = chance_of_sampling(_parts(tiers, differed), wavered) > FALSE_ALARMS
    sources, costs = [*map(_source, predictors)], [each.cost for each in payments]
    return RerunResult(
        ok=ok,
        rows=len(sample),
        agreed=differed.count(False),
        wavered=wavered,
        sources=sources,
        disagreements=[
            Disagreement(row.id, source, then, today)
            for row, given in zip(sample, now, strict=True)
            for source, then, today in zip(sources, row.answers, given, strict=True)
            if then != today
        ],
        tokens=sum(each.usage.tokens for each in payments),
        cost=total(costs),
    )


def _ask(
    job: Job, predictors: list[Predictor], sample: list[_Logged], purpose: str
) -> tuple[list[tuple[Value | None, ...]], Paid]:
    """Returns each row's answers under each classifier, and what they cost."""
    title = f"{purpose} about {count(len(sample), 'row')}: {listing([*map(_source, predictors)])}"
    named = {f"{purpose} ({at} of {len(predictors)})": x for at, x in enumerate(predictors, 1)}
    done = scoring_pass(replace(job, title=title), named, [row.item for row in sample])
    return [*zip(*(each.answers for each in done.scored), strict=True)], done.paid


def _source(predictor: Predictor) -> str:
    return f"{predictor.source} on {predictor.model.name}"


def _remaining_budget(limits: CallLimits, paid: Paid) -> CallLimits:
    tokens, cost = limits.token_budget, limits.cost_budget
    left = {
        "token_budget": tokens and tokens - paid.usage.tokens,
        "cost_budget": cost and cost - (paid.cost or 0),
    }
    return limits.model_copy(update=left)


def _sampled(tiers: list[_Tier], size: int, chance: random.Random) -> list[_Tier]:
    """Samples the tiers. Up to half are rows whose answers differ, since those make a verdict."""
    sampled = []
    for tier in tiers:
        mixed = chance.sample(range(len(tier.rows)), len(tier.rows))
        differing = [at for at in mixed if tier.rows[at].differs]
        chosen = list(dict.fromkeys([*differing[: (size + 1) // 2], *mixed]))[:size]
        sampled.append(replace(tier, rows=[tier.rows[at] for at in sorted(chosen)]))
        size -= len(chosen)
    return sampled


def _parts(tiers: list[_Tier], differed: list[bool]) -> list[AskedAgain]:
    parts, outcomes = [], iter(differed)
    for tier in tiers:
        own = [(row.differs, next(outcomes)) for row in tier.rows]
        for differs, share in ((True, tier.differing_share), (False, 1 - tier.differing_share)):
            found = [outcome for kind, outcome in own if kind == differs]
            parts.append(AskedAgain(share * len(own), len(found), sum(found)))
    return parts


def _logged(
    log: AnyLog, iteration: int | None, model: ModelSpec | None
) -> tuple[list[Predictor], list[_Tier]]:
    """Returns the classifiers, and their rows in tiers, with those of the verdict first."""
    if isinstance(log, RunLog):
        return _of_run(LogSource.of(log, iteration), model)
    predictors = logged.of_comparison(log, model)
    if isinstance(log, SettlementLog):
        return list(predictors.values()), [_of_sheets(log)]
    # A recheck copied its first answers from the log that it checks.
    asked = VARIANT_IDS[1:] if log.metadata.recheck else VARIANT_IDS
    return [predictors[variant] for variant in asked], [_of_comparison(log, asked)]


def _of_run(source: LogSource, model: ModelSpec | None) -> tuple[list[Predictor], list[_Tier]]:
    log = source.log
    a, b = logged.baseline_and(log, source.iteration, model).values()
    logged.require_known_request(log, a.model)
    if not log.has_predictions:
        raise LoopError(f"{log.path} holds no answers to compare with")
    if log.waiting_request:
        raise LoopError(f"{log.path} is waiting for a proposer, who may learn nothing of B or C")
    axis = log.metadata.primary_axis or ""
    given = [log.iterations[at].predictions or {} for at in sorted({0, source.iteration})]
    tiers = [
        _Tier.of(
            [
                _Logged(f"{split} {row.id}", Item.of(row), tuple(x[split][axis][at] for x in given))
                for at, row in enumerate(log.metadata.scored_rows[split])
            ]
        )
        for split in reversed(SPLITS)
        if all(split in answers for answers in given)
    ]
    if not tiers:
        raise LoopError(f"{log.path} has no split that both the baseline and the winner answered")
    return [a, b][: len(given)], tiers


def _of_comparison(log: ComparisonLog, variants: Sequence[VariantId]) -> _Tier:
    if log.summary is None:
        raise LoopError(f"{log.path} is unfinished; `loop resume` continues it")
    given = [log.answers[each].predictions[log.metadata.primary_axis or ""] for each in variants]
    rows = zip(log.metadata.rows, zip(*given, strict=True), strict=True)
    return _Tier.of([_Logged(row.id, Item.of(row), answers) for row, answers in rows])


def _of_sheets(log: SettlementLog) -> _Tier:
    patterns = log.metadata.patterns
    drawn = ((row, patterns[row.pattern]) for row in log.drawn.values())
    rows = [_Logged(r.id, Item(r.text, tuple(r.fields.items())), (p.a, p.b)) for r, p in drawn]
    differing = sum(pattern.rows for pattern in patterns if pattern.a != pattern.b)
    return _Tier(rows, differing / sum(pattern.rows for pattern in patterns))


@takes(CallLimits)
def rerun(
    log: LogOrIteration,
    *,
    rows: Annotated[int, Option("How many rows to check.", "N")] = DEFAULT_ROWS,
    model: OwnModel = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> RerunResult:
    """Check a sample of a log's answers against the model, bypassing the cache.

    It asks under both prompts of the log's verdict. The result's `ok` is false if more answers
    differ than the model's own sampling explains.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    opened, iteration = read_any_iteration(log)
    if mismatch := verify_any(opened).mismatch:
        callbacks.warn(altered_sentence(opened, mismatch))
    return rerun_log(opened, iteration, checked_rows(rows), model, spending, callbacks)
