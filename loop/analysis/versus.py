"""What the log of a comparison shows, and what each of its fields must be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from loop.analysis.answers import AnswerSheet
from loop.analysis.expectations import Expectation, holds
from loop.analysis.verification import Verification, first_mismatch
from loop.metrics.comparison import AnsweredRows, compare_unpaired, verdict_of
from loop.metrics.intervals import PairedChange
from loop.metrics.objective import Objective
from loop.runlog import derived
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import (
    VARIANT_IDS,
    ComparisonMetadata,
    ComparisonSummary,
    Conclusion,
    VariantAnswers,
    VariantId,
)


@dataclass(frozen=True)
class VariantResult:
    source: str
    model: str
    score: float | None = None
    """In the objective."""
    accuracy: float | None = None
    unanswered: int | None = None
    cost_per_thousand: float | None = None
    """US dollars. `None` if the price is unknown."""
    tokens_per_row: float | None = None
    served_models: list[str] = field(default_factory=list)
    replies_reused: int | None = None


def conclude(change: PairedChange, margin: float | None, n: int) -> Conclusion:
    verdict = verdict_of(change, margin)
    return Conclusion(verdict=verdict, delta=change.delta, low=change.low, high=change.high, n=n)


def both_variants(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> AnswerSheet:
    """With a as iteration 0, and b as iteration 1. A recheck on new rows has only b."""
    axis = metadata.open_primary_axis()
    return AnswerSheet(
        metadata.rows,
        axis,
        metadata.open_objective(),
        derived.truth_of(metadata.rows, axis),
        {
            at: answers[name].predictions[axis.name]
            for at, name in enumerate(VARIANT_IDS)
            if name in answers
        },
    )


def summarize(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> ComparisonSummary:
    sheet = both_variants(metadata, answers)
    if promised := _promised(metadata):
        now = AnsweredRows(sheet.truth, sheet.answers[1], sheet.groups)
        change = compare_unpaired(promised, now, sheet.objective)
    else:
        change = sheet.change(0, 1)
    return ComparisonSummary(**dict(conclude(change, metadata.margin, len(metadata.rows))))


def variant_result(log: ComparisonLog, name: VariantId) -> VariantResult:
    variant = log.metadata.variants[name]
    if name == "a" and log.metadata.recheck and (promised := _promised(log.metadata)):
        objective = log.metadata.open_objective()
        return VariantResult(
            variant.source,
            variant.model,
            objective.score(promised.truth, promised.answers),
            Objective(objective.axis, "accuracy").score(promised.truth, promised.answers),
            promised.answers.count(None),
            served_models=log.metadata.recheck.logged_models,
        )
    if (given := log.answers.get(name)) is None:
        return VariantResult(variant.source, variant.model)
    return VariantResult(
        variant.source,
        variant.model,
        given.score.objective,
        given.score.accuracy,
        given.score.unanswered,
        given.cost_per_thousand,
        given.tokens_per_row,
        given.served_models,
        given.replies_reused,
    )


def verify_comparison(log: ComparisonLog) -> Verification:
    checked = ["the rows' hash", "scores"]
    if log.summary:
        checked += ["the interval", "the verdict"]
    by_line = ((line, each) for line in log.records for each in _expectations(log, line))
    return Verification(first_mismatch(by_line), checked, [])


def _promised(metadata: ComparisonMetadata) -> AnsweredRows | None:
    if not (metadata.recheck and (rows := metadata.recheck.promised)):
        return None
    groups = [at if row.group is None else (row.group,) for at, row in enumerate(rows)]
    return AnsweredRows([row.truth for row in rows], [row.answer for row in rows], groups)


def _expectations(log: ComparisonLog, line: int) -> Iterator[Expectation]:
    metadata, record = log.metadata, log.records[line]
    axes = metadata.open_axes()
    if isinstance(record, ComparisonMetadata):
        expected = derived.split_hash(record.rows)
        yield Expectation("rows_hash", record.rows_hash, expected, "is not the hash of the rows")
        if promised := _promised(record):
            values = [*promised.truth, *(x for x in promised.answers if x is not None)]
            is_known = all(map(record.open_primary_axis().holds, values))
            yield holds("recheck.promised", is_known, "holds a value outside the labels")
    elif isinstance(record, VariantAnswers):
        for name, answers in record.predictions.items():
            given = [answer for answer in answers if answer is not None]
            is_known = name in axes and all(map(axes[name].holds, given))
            yield holds(f"predictions.{name}", is_known, "holds an answer outside the labels")
        rebuilt = derived.split_score(metadata, metadata.rows, record.predictions)
        yield Expectation("score", record.score, rebuilt)
    elif isinstance(record, ComparisonSummary):
        summary = summarize(metadata, log.answers)
        for name in Conclusion.model_fields:
            yield Expectation(name, getattr(record, name), getattr(summary, name))
