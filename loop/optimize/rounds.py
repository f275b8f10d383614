"""Sets up a round's search from the history, taking only what it says about A."""

from collections.abc import Sequence

from loop.metrics.counts import Answers
from loop.optimize.feedback import EarlierEdit, Feedback
from loop.optimize.guards import Guards
from loop.optimize.plan import RunPlan
from loop.optimize.proposers import Proposer
from loop.optimize.scoring import RoundScorer
from loop.optimize.search import Search
from loop.optimize.successive_halving import SuccessiveHalving
from loop.runlog.decisions import lineage
from loop.runlog.derived import truth_of
from loop.runlog.records import Iteration


def search_from(
    parent: Iteration,
    steps: Sequence[Iteration],
    plan: RunPlan,
    proposer: Proposer,
    guards: Guards,
    scorer: RoundScorer,
) -> Search:
    answers = _answers_on_a(parent, plan)
    feedback = Feedback.of(plan.brief, parent.prompt, answers, _earlier_edits(parent, steps, plan))
    raced = [r.prompt for step in steps for r in step.rejected_proposals if r.stage == "race"]
    tried = {step.prompt for step in steps} | set(filter(None, raced))
    halving = SuccessiveHalving(scorer, plan.rows["A"], plan.axis, plan.objective, answers)
    return Search(proposer, guards, halving, feedback, tried)


def _answers_on_a(step: Iteration, plan: RunPlan) -> Answers:
    assert step.predictions
    return step.predictions["A"][plan.axis.name]


def _earlier_edits(
    parent: Iteration, steps: Sequence[Iteration], plan: RunPlan
) -> list[EarlierEdit]:
    truth, ancestors = truth_of(plan.rows["A"], plan.axis), lineage(steps, parent.iteration)
    edits = []
    for step in steps[1:]:
        source = steps[step.parent or 0]
        before, after = _answers_on_a(source, plan), _answers_on_a(step, plan)
        edits.append(
            EarlierEdit(
                summary=step.edit_summary or "",
                change_on_a=step.scores["A"].objective - source.scores["A"].objective,
                fixed=len(plan.axis.fixed(truth, before, after)),
                broken=len(plan.axis.fixed(truth, after, before)),
                in_current_prompt=step.iteration in ancestors,
            )
        )
    return edits
