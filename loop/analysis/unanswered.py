"""Rows that got no answer, and whether they could be what the verdict measured."""

from collections import Counter
from dataclasses import dataclass

from loop.analysis.answers import AnswerSheet
from loop.metrics.comparison import Verdict, verdict_of
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration

NOT_LOGGED = "not_logged"


@dataclass(frozen=True)
class UnansweredRows:
    by_cause: dict[str, int]
    """Over every iteration and split, the most common cause first."""
    on_c: tuple[int, int]
    """Under the baseline and under the winner."""
    could_explain_verdict: bool


def unanswered_rows(log: RunLog, on_c: AnswerSheet, best: int, verdict: Verdict) -> UnansweredRows:
    totals = sum(map(causes_of, log.iterations), Counter[str]())
    # A pair whose two orders disagree was answered, twice, and is a finding of its own.
    old, new = (_blanks(log.iterations[at], on_c) for at in (0, best))
    counts = len(old), len(new)
    answered = sorted(set(range(len(on_c.rows))) - old - new)
    explains = False
    if best and len(answered) < len(on_c.rows):
        without = verdict_of(on_c.only(answered).change(0, best)) if answered else None
        net_fixed = abs(on_c.right(best) - on_c.right(0))
        is_most = verdict != "no_detectable_change" and 2 * abs(counts[0] - counts[1]) > net_fixed
        explains = without != verdict or is_most
    return UnansweredRows(dict(totals.most_common()), counts, explains)


def _blanks(step: Iteration, on_c: AnswerSheet) -> set[int]:
    flipped = {flip.id for flip in step.flips if flip.split == "C"}
    given = zip(on_c.rows, on_c.answers[step.iteration], strict=True)
    return {
        at for at, (row, answer) in enumerate(given) if answer is None and row.id not in flipped
    }


def causes_of(step: Iteration) -> Counter[str]:
    """Format 1 counts these rows, and gives no cause."""
    counted = sum(score.unanswered or 0 for score in step.scores.values())
    causes = Counter(row.cause for row in step.unanswered)
    return causes + Counter({NOT_LOGGED: counted - causes.total()})
