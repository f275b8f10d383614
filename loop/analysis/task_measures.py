"""Measures that only some tasks have. Each is on C, for the baseline and for the winner."""

from loop.analysis.answers import AnswerSheet
from loop.axes.ordinal import OrdinalAxis
from loop.metrics.objective import round_score
from loop.runlog.reader import RunLog


def mean_error(on_c: AnswerSheet, best: int) -> tuple[float, float] | None:
    """On a scale: how far an answer is from the truth."""
    if not isinstance(axis := on_c.axis, OrdinalAxis):
        return None
    before, after = (axis.mean_error(on_c.truth, on_c.answers[at]) for at in (0, best))
    return round_score(before), round_score(after)


def flip_rate(log: RunLog, best: int) -> tuple[float, float] | None:
    """For a pairwise judge: the share of pairs whose answer changes with their order."""
    if log.metadata.swap is None:
        return None
    rows = len(log.metadata.scored_rows["C"])
    before, after = (sum(f.split == "C" for f in log.iterations[at].flips) for at in (0, best))
    return round_score(before / rows), round_score(after / rows)
