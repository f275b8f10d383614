"""What a run tells whoever is watching. An agent that is also its proposer hears only of A."""

from dataclasses import dataclass

from loop.events import Callbacks
from loop.inference.swap import FLIPPED
from loop.optimize.forecast import Forecast
from loop.optimize.plan import RunPlan
from loop.present.numbers import count, listing
from loop.present.wording import cause_in_words
from loop.runlog.records import Iteration


@dataclass(frozen=True)
class RunCallbacks:
    plan: RunPlan
    caller: Callbacks

    def planned(self, forecast: Forecast | None, *, is_new: bool) -> None:
        plan, metadata = self.plan, self.plan.metadata
        if plan.is_blind and not is_new:
            return  # The agent was told at the start, and takes the run up at every proposal.
        whole = {split: len(rows) for split, rows in (metadata.rows or {}).items()}
        sizes = ", ".join(
            f"{split} {len(rows):,}" + (f" of {whole[split]:,}" if len(rows) < whole[split] else "")
            for split, rows in plan.rows.items()
        )
        aim = f"{plan.objective.title} of {plan.axis.name}"
        self.caller.tell(
            "planned",
            f"{metadata.task} on {metadata.model}, {aim} ({sizes})",
            note=metadata.model_note,
            forecast=forecast,
        )
        for notice in metadata.notices:
            self.caller.notice(notice)
        if metadata.target and metadata.target > 1:
            self.caller.notice(
                f"{plan.objective.title} is at most 1, so the target will never be reached"
            )

    def scored(self, step: Iteration) -> None:
        is_blind = self.plan.is_blind
        splits = ["A"] if is_blind else list(step.scores)
        guardrails = {} if is_blind else step.guardrails
        unanswered = [row for row in step.unanswered if row.split in splits]
        self.caller.tell(
            "scored",
            "baseline" if step.parent is None else step.edit_summary or "",
            iteration=step.iteration,
            parent=step.parent,
            scores={s: score.objective for s, score in step.scores.items() if s in splits},
            guardrails={axis: score.macro_f1 for axis, score in guardrails.items()},
            unanswered=[row.model_dump() for row in unanswered],
            tokens=step.tokens_spent,
            replies_reused=step.replies_reused,
        )
        if unanswered := [row for row in unanswered if row.cause != FLIPPED]:
            named = [f"{row.split} {row.id} ({cause_in_words(row.cause)})" for row in unanswered]
            self.caller.notice(f"no answer for {count(len(named), 'row')}: {listing(named)}")
