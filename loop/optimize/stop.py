"""The done-signals that follow from the history alone, in their order of precedence."""

from collections.abc import Sequence

from loop.optimize.standing import Standing, best_iteration
from loop.runlog.records import Budgets, DoneSignal


def done_signal(
    history: Sequence[Standing],
    *,
    target: float | None,
    plateau: int | None,
    budgets: Budgets,
    tokens_spent: int,
    cost: float | None,
) -> DoneSignal | None:
    last = history[-1]
    if target is not None and last.iteration > 0 and last.b_macro_f1 >= target:
        return "threshold"
    if plateau is not None and last.iteration - best_iteration(history) >= plateau:
        return "plateau"
    if budgets.iteration_cap is not None and last.iteration >= budgets.iteration_cap:
        return "budget_iterations"
    if budgets.token_budget is not None and tokens_spent >= budgets.token_budget:
        return "budget_tokens"
    if budgets.cost_budget is not None and cost is not None and cost >= budgets.cost_budget:
        return "budget_cost"
    return None
