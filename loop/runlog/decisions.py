"""Hands a log's history to the rules, with nothing of C. The engine and `verify` both ask here."""

from collections.abc import Sequence
from dataclasses import replace
from math import fsum

from loop.metrics.objective import RankKey, round_score
from loop.rules.policies import POLICIES
from loop.rules.selection import ValidationScore, best_iteration
from loop.rules.stop import DoneSignal, StopRules
from loop.runlog.records import Budgets, Iteration, RunMetadata


def validation_scores(iterations: Sequence[Iteration]) -> list[ValidationScore]:
    on_b = ((step.iteration, step.scores["B"]) for step in iterations if "B" in step.scores)
    return [
        ValidationScore(
            number, RankKey(-score.floor_shortfall, score.objective), score.per_class_f1
        )
        for number, score in on_b
    ]


def best_of(iterations: Sequence[Iteration]) -> int:
    """The best on B, or else by another optimizer's own score, or else the baseline."""
    if on_b := validation_scores(iterations):
        return best_iteration(on_b)
    own = {s.iteration: s.optimizer_score for s in iterations if s.optimizer_score is not None}
    return max(own, key=own.__getitem__, default=0)


def next_parent(metadata: RunMetadata, iterations: Sequence[Iteration]) -> int:
    return POLICIES[metadata.policy or "last"](validation_scores(iterations), metadata.seed or 0)


def stop_rules(
    metadata: RunMetadata, iterations: Sequence[Iteration], budgets: Budgets
) -> StopRules:
    """As the engine applied them. `target` is `None` where the baseline was past the default."""
    limits = budgets.iteration_cap, budgets.token_budget, budgets.cost_budget
    rules = StopRules(metadata.target, metadata.plateau, *limits, metadata.format_version >= 3)
    is_past = any(map(rules.is_reached, validation_scores(iterations[:1])))
    return replace(rules, target=None) if metadata.target_is_default and is_past else rules


def done_signal(
    metadata: RunMetadata, iterations: Sequence[Iteration], budgets: Budgets
) -> DoneSignal | None:
    rules = stop_rules(metadata, iterations, budgets)
    tokens = iterations[-1].tokens_spent or 0
    return rules.signal(validation_scores(iterations), tokens, total_cost(iterations))


def compared_with(step: Iteration) -> int:
    """The parent, or the iteration before where the log names none."""
    return max(0, step.iteration - 1) if step.parent is None else step.parent


def lineage(iterations: Sequence[Iteration], last: int) -> list[int]:
    """The iterations from the baseline to this one, each built on the one before."""
    line = [last]
    while line[-1]:
        line.append(compared_with(iterations[line[-1]]))
    return line[::-1]


def total_cost(iterations: Sequence[Iteration]) -> float | None:
    costs = [step.cost for step in iterations if step.cost is not None]
    return round_score(fsum(costs)) if len(costs) == len(iterations) else None
