"""This compares the examples that the loop chooses with as many random ones, on a
stand-in for C.
"""

from dataclasses import replace
from pathlib import Path

from loop.inference.session import Session
from loop.metrics.comparison import compare
from loop.metrics.intervals import PairedChange
from loop.optimize.feedback import AnsweredRow, Feedback
from loop.optimize.preview import planned
from loop.optimize.proposers.examples import own_examples, random_examples
from loop.optimize.proposers.sources import EXAMPLES
from loop.optimize.scoring import RoundScorer
from loop.optimize.settings import Settings
from loop.runlog.derived import truth_of

# A paid run knows the baseline's answers to so many rows of A, and so a free one is held to that.
_KNOWN_ROWS = 60


def first_edit_gains(task: Path, model: str, seed: int) -> tuple[float, list[PairedChange]]:
    """Returns the baseline's score, and the gains of random and of chosen examples, and between."""
    _, plan = planned(task, model, EXAMPLES, Settings.parse(seed=seed))
    axis, rows, on_c = plan.axis.name, plan.rows["A"][:_KNOWN_ROWS], plan.rows["C"]
    with Session() as session:
        scorer = RoundScorer(plan, session)
        on_a = scorer.score(plan.baseline, {"A": rows}, "the baseline on A")
        chances = on_a.probabilities.get("A") or [None] * len(rows)
        answered = map(
            AnsweredRow, rows, truth_of(rows, plan.axis), on_a.answers["A"][axis], chances
        )
        feedback = Feedback.of_rows(plan.brief, plan.baseline.prompt, list(answered))
        choices = (), own_examples(replace(feedback, draw=seed)), random_examples(plan.brief, seed)
        versions = (plan.baseline._replace(examples=examples) for examples in choices)
        none, chosen, drawn = (
            scorer.score(x, {"C": on_c}, "C").answers["C"][axis] for x in versions
        )
    truth, pairs = truth_of(on_c, plan.axis), [(none, drawn), (none, chosen), (drawn, chosen)]
    return plan.objective.score(truth, none), [compare(truth, *x, plan.objective) for x in pairs]
