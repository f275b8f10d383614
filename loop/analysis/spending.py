"""What a run spent, and what moved besides the score that it optimized."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import fsum

from loop.runlog.reader import RunLog


@dataclass(frozen=True)
class Spending:
    """The whole run's spending. `None` is not measured."""

    tokens: int | None
    cost: float | None
    seconds: float | None
    baseline_prompt_chars: int
    best_prompt_chars: int


@dataclass(frozen=True)
class Movement:
    """An axis's macro-F1 on C."""

    baseline: float
    best: float
    delta: float


def spending_of(log: RunLog, best: int) -> Spending:
    steps, summary = log.iterations, log.summary
    tokens = summary.total_tokens_spent if summary else None
    cost = summary.total_cost if summary else None
    return Spending(
        tokens=steps[-1].tokens_spent if tokens is None else tokens,
        cost=total(step.cost for step in steps) if cost is None else cost,
        seconds=total(step.seconds for step in steps),
        baseline_prompt_chars=len(steps[0].prompt),
        best_prompt_chars=len(steps[best].prompt),
    )


def side_effects(log: RunLog, best: int) -> tuple[dict[str, Movement], dict[str, Movement]]:
    """The movement of the guardrail axes and of the tracked axes."""
    first, last = log.iterations[0], log.iterations[best]
    on_c = [step.scores["C"].tracked if "C" in step.scores else {} for step in (first, last)]
    guardrails, tracked = (
        {
            axis: Movement(old.macro_f1, new.macro_f1, round(new.macro_f1 - old.macro_f1, 12))
            for axis, old in before.items()
            if (new := after.get(axis))
        }
        for before, after in ([first.guardrails, last.guardrails], on_c)
    )
    return guardrails, tracked


def total(parts: Iterable[float | None]) -> float | None:
    """`None` unless every part was measured."""
    values = list(parts)
    return None if None in values else fsum(value or 0 for value in values)
