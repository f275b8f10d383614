"""This module sets up a round's search from the history, and takes only what that says about A.

It also serves what an agent may ask for between proposals: more of A, and a trial on A alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from loop.errors import LoopError
from loop.inference.session import Session
from loop.models.model import Model
from loop.optimize.feedback import TOO_LONG, AnsweredRow, EarlierEdit, Feedback, Proposal, Proposer
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.instructions import render_page, render_trial
from loop.optimize.proposers.sources import AGENT, resolve_proposer
from loop.optimize.scoring import RoundScorer, SuccessiveHalving
from loop.optimize.search import Search, with_examples
from loop.runlog.decisions import lineage, next_parent
from loop.runlog.derived import build_iteration
from loop.runlog.probabilities import calibrated
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Probe, Row, Trial
from loop.text import count

ROWS_PER_PAGE = 40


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
    parent: Iteration,
    steps: Sequence[Iteration],
    plan: RunPlan,
    iteration_cap: int | None,
    probes: Sequence[Probe] = (),
) -> Feedback:
    ancestors = lineage(steps, parent.iteration)
    edits = [edit_of(step, steps[step.parent or 0], plan) for step in steps[1:]]
    too_long = sum(x.reason == TOO_LONG for step in steps for x in step.rejected_proposals)
    return replace(
        Feedback.of_rows(plan.brief, parent.prompt, answered_rows(parent, plan, probes)),
        times_too_long=ceil(too_long / plan.candidates),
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


def answered_rows(
    step: Iteration, plan: RunPlan, probes: Sequence[Probe] = ()
) -> list[AnsweredRow]:
    """Returns the rows of A that an iteration has answered, leaving out its examples."""
    assert step.predictions
    axis, own = plan.axis, [probe for probe in probes if probe.parent == step.iteration]
    on_a = step.predictions["A"][axis.name], step.probabilities.get("A"), step.replies
    passes = [(plan.rows["A"], *on_a)] + [
        (plan.metadata.rows_of_a(x.ids), x.predictions, x.probabilities, x.replies) for x in own
    ]
    flipped = [*step.flips, *(flip for probe in own for flip in probe.flips)]
    flips = {flip.id: flip.answers for flip in flipped if flip.split == "A"}
    answered = []
    for rows, answers, logged, replies in passes:
        nothing: list[Any] = [None] * len(rows)
        _, chances = calibrated(step.calibration, axis, logged or nothing, answers)
        answered += [
            AnsweredRow(row, row.labels[axis.name], answer, chance, reply, flips.get(row.id))
            for row, answer, chance, reply in zip(
                rows, answers, chances, replies or nothing, strict=True
            )
            if row.id not in step.examples
        ]
    return answered


def run_probe(
    rows: Sequence[Row], parent: Iteration, number: int, plan: RunPlan, session: Session
) -> Probe:
    """Has a parent answer more rows of A, in the round that seeks the iteration of this number."""
    before, version = session.meter.usage, PromptVersion.of(parent)
    scored = RoundScorer(plan, session).score(version, {"A": rows}, "looking for failures in A")
    return Probe(
        iteration=number,
        parent=parent.iteration,
        ids=[row.id for row in rows],
        predictions=scored.answers["A"][plan.axis.name],
        probabilities=scored.probabilities.get("A", []),
        replies=scored.replies,
        flips=scored.flips,
        usage=session.meter.usage - before,
    )


def edit_of(step: Iteration, source: Iteration, plan: RunPlan) -> EarlierEdit:
    """Measures an edit on the rows that neither prompt shows, so that hiding one is no gain."""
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


def page_of_a(log: RunLog, page: int) -> str:
    """Returns a page of A with the current prompt's failures first. It needs no model."""
    if log.waiting_request is None:
        raise LoopError(f"{log.path} is not waiting for a proposal, so it has no current prompt")
    unopened = Model(log.metadata.model, None, "")
    plan = RunPlan(log.metadata, unopened, resolve_proposer(AGENT, unopened))
    parent = log.iterations[next_parent(log.metadata, log.iterations)]
    answered = answered_rows(parent, plan, log.every(Probe))
    feedback = Feedback.of_rows(plan.brief, parent.prompt, answered)
    known = {*parent.examples, *(each.row.id for each in answered)}
    rows: list[AnsweredRow | Row] = [*feedback.wrong, *feedback.right]
    rows += (row for row in plan.brief.a_rows if row.id not in known)
    pages = ceil(len(rows) / ROWS_PER_PAGE)
    if not 1 <= page <= pages:
        raise LoopError(
            f"A has {count(pages, 'page')} of {ROWS_PER_PAGE} rows, and so no page {page}"
        )
    shown = rows[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
    return render_page(feedback, shown, page, pages)


def run_trial(
    proposal: Proposal,
    plan: RunPlan,
    steps: Sequence[Iteration],
    probes: Sequence[Probe],
    session: Session,
) -> Trial:
    """Scores a proposal on A. One that fails a free check is an error, and costs nothing."""
    parent = steps[next_parent(plan.metadata, steps)]
    proposal = with_examples(proposal, briefing_on(parent, steps, plan, None, probes))
    version = PromptVersion(proposal.prompt, proposal.examples or ())
    if reason := Guards.of(plan.metadata).violation(PromptVersion.of(parent), version, ()):
        raise LoopError(f"this prompt would be rejected, so it was not tried: {reason}")
    before = session.meter.usage
    scored = RoundScorer(plan, session).score(version, {"A": plan.rows["A"]}, "trying it on A")
    step = build_iteration(
        plan.metadata,
        len(steps),
        parent,
        version.prompt,
        scored.answers,
        examples=list(version.examples),
        **scored.fields("probabilities", "calibration", "replies"),
    )
    feedback = Feedback.of_rows(plan.brief, version.prompt, answered_rows(step, plan))
    feedback = replace(feedback, earlier_edits=[edit_of(step, parent, plan)])
    return Trial(
        iteration=len(steps),
        prompt=version.prompt,
        examples=step.examples,
        predictions=scored.answers["A"],
        score=step.scores["A"],
        feedback=render_trial(feedback.sampled(plan.brief.failures_shown, len(steps))),
        usage=session.meter.usage - before,
    )
