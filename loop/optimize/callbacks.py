"""What a run tells whoever is watching. An agent that is also its proposer hears only of A."""

from loop.events import Callbacks, Event
from loop.optimize.forecast import Forecast
from loop.optimize.plan import RunPlan
from loop.runlog.records import Iteration


class RunCallbacks:
    def __init__(self, plan: RunPlan, caller: Callbacks) -> None:
        self.callbacks = Callbacks(self._pass_on, caller.cancel)
        """For the models. Their notices reach the caller, and are kept for the log."""
        self._plan = plan
        self._caller = caller
        self._notices: list[str] = []

    def planned(self, forecast: Forecast | None, *, is_new: bool) -> None:
        if self._plan.is_blind and not is_new:
            return  # The agent was told at the start, and takes the run up at every proposal.
        plan, metadata = self._plan, self._plan.metadata
        sizes = ", ".join(f"{split} {len(rows):,}" for split, rows in plan.rows.items())
        aim = f"{plan.objective.title} of {plan.axis.name}"
        self._caller.tell(
            "planned",
            f"{metadata.task} on {metadata.model}, {aim} ({sizes})",
            note=metadata.model_note,
            forecast=forecast,
        )
        for notice in metadata.notices:
            self._caller.notice(notice)
        if metadata.target and metadata.target > 1:
            self._caller.notice(
                f"{plan.objective.title} is at most 1, so the target will never be reached"
            )

    def scored(self, step: Iteration) -> None:
        is_blind = self._plan.is_blind
        splits = ["A"] if is_blind else list(step.scores)
        guardrails = {} if is_blind else step.guardrails
        self._caller.tell(
            "scored",
            "baseline" if step.parent is None else step.edit_summary or "",
            iteration=step.iteration,
            parent=step.parent,
            scores={s: score.objective for s, score in step.scores.items() if s in splits},
            guardrails={axis: score.macro_f1 for axis, score in guardrails.items()},
            unanswered=[row.model_dump() for row in step.unanswered if row.split in splits],
            tokens=step.tokens_spent,
        )

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return list(dict.fromkeys(notices))

    def _pass_on(self, event: Event) -> None:
        if event.kind == "notice":
            self._notices.append(event.message)
        self._caller.tell(event.kind, event.message, **event.data)
