"""A routed system lets a cheap classifier answer where it is sure, and a dear one elsewhere.

A comparison holds both variants' answers to every row, so it can judge that system with no further
call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loop.metrics.comparison import Verdict, verdict_of
from loop.metrics.counts import Value
from loop.reports.answers import AnswerSheet
from loop.runlog.comparisons import VARIANT_IDS, Variant, VariantId
from loop.runlog.reader import ComparisonLog

_CURVE_POINTS = 40


@dataclass(frozen=True)
class RoutingPoint:
    """This is the routed system at one threshold."""

    threshold: float | None
    """Below this confidence a row is sent on. With `None`, every row is."""
    share: float
    score: float
    cost_per_1000: float | None
    """These are US dollars for both models together, or `None` if a price is unknown."""


@dataclass(frozen=True)
class Routed(RoutingPoint):
    """This is the system at the threshold chosen on B, against the dear classifier alone."""

    cheap: VariantId
    verdict: Verdict
    delta: float
    interval: tuple[float, float]
    curve: list[RoutingPoint]


def threshold_of(variant: Variant) -> float | None:
    """Returns the confidence below which a variant abstains, if it ever does."""
    return (variant.calibration and variant.calibration.min_confidence) or None


def is_given(confidences: Sequence[float | None], threshold: float | None) -> list[bool]:
    """Says of each answer whether it is sure enough to give. A threshold of `None` gives none."""
    return [threshold is not None and x is not None and x >= threshold for x in confidences]


def routed(log: ComparisonLog, sheet: AnswerSheet) -> Routed | None:
    """Routes the rows of the variant that abstains, which is b if both do, to the other."""
    abstaining = [side for side in VARIANT_IDS[::-1] if log.answers[side].confidences]
    if not abstaining:
        return None
    cheap, place = abstaining[0], VARIANT_IDS.index(abstaining[0])
    sure = log.answers[cheap].confidences
    costs = [log.answers[VARIANT_IDS[at]].cost_per_thousand for at in (place, 1 - place)]

    def answers_at(threshold: float | None) -> list[Value | None]:
        given = zip(sheet.answers[place], sheet.answers[1 - place], strict=True)
        stays = is_given(sure, threshold)
        return [own if kept else other for (own, other), kept in zip(given, stays, strict=True)]

    def point(threshold: float | None) -> RoutingPoint:
        share = is_given(sure, threshold).count(False) / len(sure)
        cost = None if None in costs else (costs[0] or 0) + share * (costs[1] or 0)
        score = sheet.objective.score(sheet.truth, answers_at(threshold))
        return RoutingPoint(threshold, share, score, cost)

    chosen = threshold_of(log.metadata.variants[cheap])
    known = [each for each in sure if each is not None] or [0.0]
    steps = np.quantile(known, np.linspace(0, 1, _CURVE_POINTS), method="lower").tolist()
    both = replace(sheet, answers={0: sheet.answers[1 - place], 1: answers_at(chosen)})
    change = both.change(0, 1)
    return Routed(
        **vars(point(chosen)),
        cheap=cheap,
        verdict=verdict_of(change, log.margin, is_unseen=log.metadata.tuned_on.is_complete),
        delta=change.delta,
        interval=(change.low, change.high),
        curve=[*map(point, sorted({*steps, chosen or 0})), point(None)],
    )
