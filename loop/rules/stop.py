"""The done-signals that follow from the history alone, in their order of precedence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loop.metrics.objective import RankKey
from loop.rules.selection import ValidationScore, best_iteration

DoneSignal = Literal[
    "threshold", "plateau", "budget_iterations", "budget_tokens", "budget_cost", "proposer_failed"
]


@dataclass(frozen=True)
class StopRules:
    """`None` turns a rule off."""

    target: float | None
    plateau: int | None
    iteration_cap: int | None
    token_budget: int | None
    cost_budget: float | None
    target_needs_best: bool = True
    """Before log format 3, any edit past the target stopped the run."""

    def is_reached(self, score: ValidationScore) -> bool:
        """The target, with every floor."""
        return self.target is not None and score.b_rank_key >= RankKey(0, self.target)

    def signal(
        self, history: Sequence[ValidationScore], tokens: int, cost: float | None
    ) -> DoneSignal | None:
        last = history[-1]
        is_best = best_iteration(history) == last.iteration or not self.target_needs_best
        if last.iteration > 0 and is_best and self.is_reached(last):
            return "threshold"
        if self.plateau is not None and last.iteration - best_iteration(history) >= self.plateau:
            return "plateau"
        if self.iteration_cap is not None and last.iteration >= self.iteration_cap:
            return "budget_iterations"
        if self.token_budget is not None and tokens >= self.token_budget:
            return "budget_tokens"
        if self.cost_budget is not None and cost is not None and cost >= self.cost_budget:
            return "budget_cost"
        return None
