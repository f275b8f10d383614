"""The models and the spending that the owner allowed. No call can add to either."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from loop.agents.mcp.failures import Refusal
from loop.api import serving
from loop.errors import LoopError


class Spent(BaseModel):
    tokens: int = 0
    dollars: float = 0

    def add(self, tokens: int, dollars: float) -> None:
        self.tokens += tokens
        self.dollars += dollars


class Allowance:
    """The caps are totals for the server's life, so starting more work raises nothing."""

    def __init__(
        self,
        models: Sequence[str] = (),
        proposer: str | None = None,
        token_budget: int | None = None,
        cost_budget: float | None = None,
    ) -> None:
        if cost_budget is not None and not 0 < cost_budget < float("inf"):
            raise LoopError("--cost-budget must be a number of dollars above 0")
        self.named_models = [serving.full_name(model) for model in models]
        self.models = [*dict.fromkeys([*self.named_models, *serving.FREE_MODELS])]
        self.proposer = proposer
        self.spent = Spent()
        self._token_budget, self._cost_budget = token_budget, cost_budget

    @property
    def left(self) -> dict[str, Any]:
        """Under the names of the API's limits, with only the caps that were set."""
        left: dict[str, Any] = {}
        if self._token_budget is not None:
            left["token_budget"] = self._token_budget - self.spent.tokens
        if self._cost_budget is not None:
            left["cost_budget"] = round(self._cost_budget - self.spent.dollars, 9)
        return left

    def model(self, asked: str | None) -> str:
        if asked is None:
            return self.models[0]
        with suppress(LoopError):
            if (name := serving.full_name(asked)) in self.models:
                return name
        raise Refusal("model_not_allowed", f"the owner allows {', '.join(self.models)}")

    def limits(self, already: Spent | None = None) -> dict[str, Any]:
        """The caps of one piece of work, which count what it has `already` spent."""
        if any(amount <= 0 for amount in self.left.values()):
            raise Refusal(
                "budget_exhausted", "only the server's owner can allow more, by restarting it"
            )
        already = already or Spent()
        own = {"token_budget": already.tokens, "cost_budget": already.dollars}
        return {name: round(left + own[name], 9) for name, left in self.left.items()}

    def admit_suite(self, plan: serving.EvalEstimate) -> None:
        """The builtin adapter takes its models and its one cap from the suite."""
        others = [model for model in plan.models if model not in serving.FREE_MODELS]
        for model in others if self.named_models else ():
            self.model(model)
        paid = [model for model in others if not serving.is_free(model)]
        if paid and (limits := self.limits()):
            fits = plan.cost_budget is not None and plan.cost_budget <= limits.get(
                "cost_budget", -1
            )
            if not fits:
                raise Refusal(
                    "budget_required",
                    "a suite on a paid model needs a budgets.cost_budget that fits in what is "
                    "left of the server's --cost-budget",
                )
