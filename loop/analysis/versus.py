"""What the log of a comparison shows, and what each of its fields must be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from loop.analysis.answers import AnswerSheet
from loop.analysis.expectations import Expectation, holds
from loop.analysis.verification import Verification, first_mismatch
from loop.metrics.comparison import verdict_of
from loop.metrics.intervals import PairedChange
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


def conclude(change: PairedChange, margin: float | None, n: int) -> Conclusion:
    verdict = verdict_of(change, margin)
    return Conclusion(verdict=verdict, delta=change.delta, low=change.low, high=change.high, n=n)


def both_sides(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> AnswerSheet:
    """With a as iteration 0, and b as iteration 1."""
    axis = metadata.open_primary_axis()
    return AnswerSheet(
        metadata.rows,
        axis,
        metadata.open_objective(),
        derived.truth_of(metadata.rows, axis),
        {at: answers[side].predictions[axis.name] for at, side in enumerate(VARIANT_IDS)},
    )


def summarize(
    metadata: ComparisonMetadata, answers: Mapping[VariantId, VariantAnswers]
) -> ComparisonSummary:
    change = both_sides(metadata, answers).change(0, 1)
    return ComparisonSummary(**dict(conclude(change, metadata.margin, len(metadata.rows))))


def variant_result(log: ComparisonLog, side: VariantId) -> VariantResult:
    variant = log.metadata.sides[side]
    if (given := log.answers.get(side)) is None:
        return VariantResult(variant.source, variant.model)
    return VariantResult(
        variant.source,
        variant.model,
        given.score.objective,
        given.score.accuracy,
        given.score.unanswered,
        given.cost_per_thousand,
        given.tokens_per_row,
    )


def verify_comparison(log: ComparisonLog) -> Verification:
    checked = ["the rows' hash", "scores", *(["the interval", "the verdict"] * bool(log.summary))]
    by_line = ((line, each) for line in log.records for each in _expectations(log, line))
    return Verification(first_mismatch(by_line), checked, [])


def _expectations(log: ComparisonLog, line: int) -> Iterator[Expectation]:
    metadata, record = log.metadata, log.records[line]
    axes = metadata.open_axes()
    if isinstance(record, ComparisonMetadata):
        expected = derived.split_hash(record.rows)
        yield Expectation("rows_hash", record.rows_hash, expected, "is not the hash of the rows")
    elif isinstance(record, VariantAnswers):
        for name, answers in record.predictions.items():
            given = [answer for answer in answers if answer is not None]
            is_known = name in axes and all(map(axes[name].holds, given))
            yield holds(f"predictions.{name}", is_known, "holds an answer outside the labels")
        rebuilt = derived.split_score(metadata, metadata.rows, record.predictions)
        yield Expectation("score", record.score, rebuilt)
    elif isinstance(record, ComparisonSummary):
        for field, value in summarize(metadata, log.answers):
            yield Expectation(field, getattr(record, field), value)
