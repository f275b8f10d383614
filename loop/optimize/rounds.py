"""Sets up a round's search from the history, taking only what it says about A."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loop.optimize.feedback import AnsweredRow, EarlierEdit, Feedback
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers import Proposer
from loop.optimize.scoring import RoundScorer
from loop.optimize.search import Search
from loop.optimize.successive_halving import SuccessiveHalving
from loop.runlog.decisions import lineage
from loop.runlog.probabilities import calibrated
from loop.runlog.records import Iteration


def search_from(
    briefing: Feedback,
    parent: Iteration,
    steps: Sequence[Iteration],
    plan: RunPlan,
    proposer: Proposer,
    guards: Guards,
    scorer: RoundScorer,
) -> Search:
    assert parent.predictions
    answers = parent.predictions["A"][plan.axis.name]
    tried = set(map(PromptVersion.of, steps)) | {
        PromptVersion(rejection.prompt or "", tuple(rejection.examples))
        for step in steps
        for rejection in step.rejected_proposals
        if rejection.stage == "race"
    }
    halving = SuccessiveHalving(scorer, plan.rows["A"], plan.axis, plan.objective, answers)
    return Search(proposer, guards, halving, briefing, tried)


def briefing_on(
    parent: Iteration, steps: Sequence[Iteration], plan: RunPlan, iteration_cap: int | None
) -> Feedback:
    ancestors = lineage(steps, parent.iteration)
    edits = [edit_of(step, steps[step.parent or 0], plan) for step in steps[1:]]
    return replace(
        Feedback.of_rows(plan.brief, parent.prompt, answered_rows(parent, plan)),
        earlier_edits=[
            replace(
                edit,
                in_current_prompt=number in ancestors,
                broken_rows=edit.broken_rows if number == len(edits) else (),
            )
            for number, edit in enumerate(edits, 1)
        ],
        examples=plan.metadata.rows_of_a(parent.examples),
        rounds_left=None if iteration_cap is None else iteration_cap - len(edits),
    )


def answered_rows(step: Iteration, plan: RunPlan) -> list[AnsweredRow]:
    """The scored rows of A, but for the iteration's examples."""
    assert step.predictions
    rows, answers = plan.rows["A"], step.predictions["A"][plan.axis.name]
    nothing: list[Any] = [None] * len(rows)
    _, chances = calibrated(
        step.calibration, plan.axis, step.probabilities.get("A", nothing), answers
    )
    flips = {flip.id: flip.answers for flip in step.flips if flip.split == "A"}
    return [
        AnsweredRow(row, row.labels[plan.axis.name], answer, own, reply, flips.get(row.id))
        for row, answer, own, reply in zip(
            rows, answers, chances, step.replies or nothing, strict=True
        )
        if row.id not in step.examples
    ]


def edit_of(step: Iteration, source: Iteration, plan: RunPlan) -> EarlierEdit:
    """On the rows that neither prompt has as examples, or hiding failures would count as a gain."""
    before = {x.row.id: x.answer for x in answered_rows(source, plan)}
    shared = [x for x in answered_rows(step, plan) if x.row.id in before]
    truth, is_right = [x.truth for x in shared], plan.axis.is_right
    changed = [
        x for x in shared if is_right(x.truth, before[x.row.id]) != is_right(x.truth, x.answer)
    ]
    broken = [x for x in changed if not is_right(x.truth, x.answer)]
    old, new = (
        plan.objective.score(truth, answers) if shared else 0
        for answers in ([before[x.row.id] for x in shared], [x.answer for x in shared])
    )
    return EarlierEdit(
        summary=step.edit_summary or "",
        change_on_a=new - old,
        fixed=len(changed) - len(broken),
        broken=len(broken),
        in_current_prompt=False,
        broken_rows=broken,
    )
