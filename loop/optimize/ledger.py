"""A run's spending: what the log has recorded, and what the round under way has added."""

from collections.abc import Callable, Sequence
from typing import Any

from loop.models.budget import Amount, Meter
from loop.runlog.assemble import total_cost
from loop.runlog.derived import DECIMALS
from loop.runlog.records import Iteration, Usage

PaidBy = Callable[[str], tuple[Usage, float]]


class Ledger:
    def __init__(self, meter: Meter, run_id: str, priced: bool, paid_by: PaidBy | None) -> None:
        self._meter = meter
        self._run_id = run_id
        self._priced = priced
        self._paid_by = paid_by

    def begin_round(self, logged: Sequence[Iteration]) -> None:
        """Replies that an interrupted round paid for are in the cache, and still count."""
        payer = f"{self._run_id}:{len(logged)}"
        tokens = (logged[-1].tokens_spent or 0) if logged else 0
        usage, dollars = self._paid_by(payer) if self._paid_by else (Usage(), 0.0)
        self._meter.begin(payer, Amount(tokens, total_cost(logged) or 0), usage, dollars)

    def round_fields(self) -> dict[str, Any]:
        meter = self._meter
        cost = self._dollars(meter.dollars)
        return {"tokens_spent": meter.spent.tokens, "usage": meter.usage, "cost": cost}

    def total_fields(self) -> dict[str, Any]:
        spent = self._meter.spent
        return {"total_tokens_spent": spent.tokens, "total_cost": self._dollars(spent.dollars)}

    def _dollars(self, amount: float) -> float | None:
        return round(amount, DECIMALS) if self._priced else None
