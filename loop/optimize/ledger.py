"""A run's spending: what the log has recorded, and what the round under way has added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loop.models.budget import Amount, Meter
from loop.models.cache import ReplyCache
from loop.runlog.assemble import total_cost
from loop.runlog.derived import DECIMALS
from loop.runlog.records import Iteration, RunSummary, Usage


@dataclass(frozen=True)
class Ledger:
    meter: Meter
    run_id: str
    priced: bool
    cache: ReplyCache | None
    last_stop: RunSummary | None

    def begin_round(self, logged: Sequence[Iteration]) -> None:
        """Replies that an interrupted round paid for are in the cache, and still count."""
        payer = f"{self.run_id}:{len(logged)}"
        earlier = Amount((logged[-1].tokens_spent or 0) if logged else 0, total_cost(logged) or 0)
        usage, dollars = self.cache.paid_by(payer) if self.cache else (Usage(), 0.0)
        stop = self.last_stop
        # A log that is resumed with another cache has only its summary's word for that round.
        if stop and stop.final_iteration == len(logged) - 1:
            unlogged = stop.unfinished_usage or Usage()
            if unlogged.tokens > usage.tokens:
                usage, dollars = unlogged, max(0, (stop.total_cost or 0) - earlier.dollars)
        self.meter.begin(payer, earlier, usage, dollars)

    def round_fields(self) -> dict[str, Any]:
        return {
            "tokens_spent": self.meter.spent.tokens,
            "usage": self.meter.usage,
            "cost": self._dollars(self.meter.dollars),
        }

    def total_fields(self) -> dict[str, Any]:
        return {
            "total_tokens_spent": self.meter.spent.tokens,
            "total_cost": self._dollars(self.meter.spent.dollars),
            "unfinished_usage": self.meter.usage,
        }

    def _dollars(self, amount: float) -> float | None:
        return round(amount, DECIMALS) if self.priced else None
