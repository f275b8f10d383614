"""A run's spending: what the log has recorded, and what the round under way has added."""

from collections.abc import Sequence
from typing import Any

from loop.inference.session import Session
from loop.metrics.objective import round_score
from loop.models.budget import Amount, BudgetReached
from loop.models.prices import cost_of
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.verdict_room import room_for_verdict
from loop.runlog.decisions import total_cost
from loop.runlog.items import Item
from loop.runlog.records import Iteration, RunSummary, Trial
from loop.runlog.usage import Usage


class Ledger:
    def __init__(
        self,
        plan: RunPlan,
        session: Session,
        last_stop: RunSummary | None,
        trials: Sequence[Trial] = (),
    ) -> None:
        self._plan = plan
        self._session = session
        self._meter = session.meter
        self._last_stop = last_stop
        self._trials = trials
        self._room = Amount()

    def begin_round(self, logged: Sequence[Iteration]) -> None:
        """Replies that an interrupted round paid for are in the cache, and still count."""
        earlier = Amount((logged[-1].tokens_spent or 0) if logged else 0, total_cost(logged) or 0)
        self._session.begin_step(len(logged), earlier)
        tried = sum((each.usage for each in self._trials if each.iteration == len(logged)), Usage())
        if tried.tokens > self._meter.usage.tokens:  # They were paid for with another cache.
            self._meter.usage = tried
            self._meter.dollars = cost_of(tried, self._plan.model.price) or 0
        stop = self._last_stop
        # A log that is resumed with another cache has only its summary's word for that round.
        if stop and stop.final_iteration == len(logged) - 1:
            unlogged = stop.unfinished_usage or Usage()
            if unlogged.tokens > self._meter.usage.tokens:
                self._meter.usage = unlogged
                self._meter.dollars = max(0, (stop.total_cost or 0) - earlier.dollars)

    def keep_room_for_verdict(self, logged: Sequence[Iteration], version: PromptVersion) -> None:
        """Any of these prompts may win, so the room is for the longest."""
        plan = self._plan
        if not plan.model.is_metered:
            return
        item = Item.of(plan.rows["C"][0])
        predictors = (plan.predictor(*each) for each in (version, *map(PromptVersion.of, logged)))
        longest = max(predictors, key=lambda each: len(each.request(item).input_text))
        paid = logged[0].usage or Usage()
        answer = paid.output_tokens / paid.calls if paid.calls else longest.request(item).max_tokens
        self._hold(room_for_verdict(plan, longest, answer))

    def release_room(self) -> None:
        self._hold(Amount())

    def shortfall(self, budget: BudgetReached) -> float:
        """What the step that did not fit needed, the room for the verdict included."""
        room = self._room.tokens if budget.signal == "budget_tokens" else self._room.dollars
        return budget.needed + room

    def round_fields(self) -> dict[str, Any]:
        return {
            "tokens_spent": self._meter.spent.tokens,
            "usage": self._meter.usage,
            "cost": self._dollars(self._meter.dollars),
        }

    def total_fields(self) -> dict[str, Any]:
        return {
            "total_tokens_spent": self._meter.spent.tokens,
            "total_cost": self._dollars(self._meter.spent.dollars),
            "unfinished_usage": self._meter.usage,
        }

    def _hold(self, room: Amount) -> None:
        tokens, dollars = self._session.limits.token_budget, self._session.limits.cost_budget
        self._room = room
        self._meter.token_budget = None if tokens is None else tokens - room.tokens
        self._meter.cost_budget = None if dollars is None else dollars - room.dollars

    def _dollars(self, amount: float) -> float | None:
        return None if None in self._plan.metadata.prices.values() else round_score(amount)
