"""What an agent may ask for between proposals: more of A, and a trial of a prompt on A alone."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from loop.errors import LoopError
from loop.inference.session import Session
from loop.models.model import Model
from loop.optimize.feedback import Feedback
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers import Proposal
from loop.optimize.proposers.instructions import render_page, render_trial
from loop.optimize.proposers.sources import AGENT, resolve_proposer
from loop.optimize.rounds import answered_rows, briefing_on, edit_of
from loop.optimize.scoring import RoundScorer
from loop.optimize.search import with_examples
from loop.runlog.assemble import build_iteration
from loop.runlog.decisions import next_parent
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Trial
from loop.runlog.usage import Usage

ROWS_PER_PAGE = 40


def page_of_a(log: RunLog, page: int) -> str:
    """The current prompt's failures come first. It needs no model."""
    if log.waiting_request is None:
        raise LoopError(f"{log.path} is not waiting for a proposal, so it has no current prompt")
    unopened = Model(log.metadata.model, None, "")
    plan = RunPlan(log.metadata, unopened, resolve_proposer(AGENT, unopened))
    parent = log.iterations[next_parent(log.metadata, log.iterations)]
    feedback = Feedback.of_rows(plan.brief, parent.prompt, answered_rows(parent, plan))
    rows = [*feedback.wrong, *feedback.right]
    if not 1 <= page <= (pages := ceil(len(rows) / ROWS_PER_PAGE)):
        raise LoopError(f"A has {pages:,} pages of {ROWS_PER_PAGE} rows, and so no page {page}")
    shown = rows[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
    return render_page(feedback, shown, page, pages)


def run_trial(
    proposal: Proposal, plan: RunPlan, steps: Sequence[Iteration], session: Session
) -> Trial:
    """A proposal that fails a free check is an error, which costs nothing and uses no attempt."""
    parent = steps[next_parent(plan.metadata, steps)]
    proposal = with_examples(proposal, briefing_on(parent, steps, plan, None))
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
        usage=Usage(**{name: n - getattr(before, name) for name, n in session.meter.usage}),
    )
