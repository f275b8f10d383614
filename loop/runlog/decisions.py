"""These pure functions of a run's history pick the winner and the next parent, and stop the run.

The engine and `verify` both ask here, and no rule is given anything of C. Logs name their policy,
so a policy may never change its choices.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import fsum, inf
from typing import Literal

from loop.metrics.comparison import chance_change, rows_that_count
from loop.metrics.objectives import RankKey, round_score
from loop.runlog.records import Budgets, Iteration, RunMetadata, TieBreak

DoneSignal = Literal[
    "threshold",
    "plateau",
    "within_noise",
    "budget_iterations",
    "budget_tokens",
    "budget_cost",
    "proposer_failed",
]

# A run is within noise when so many edits in a row have gained less than this share of B's noise,
QUIET_EDITS, _QUIET_GAIN = 2, 1 / 4
# and B could not tell from noise an edit that removed this share of what is still wrong.
_GOOD_EDIT = 1 / 3


@dataclass(frozen=True)
class ValidationScore:
    """This is all that a decision may know about an iteration. It has no room for C."""

    iteration: int
    b_rank_key: RankKey
    b_per_class_f1: Mapping[str, float]
    tie_break: TieBreak | None = None


def highest(history: Sequence[ValidationScore]) -> ValidationScore:
    """Returns the first iteration that reached the highest score on B."""
    return max(history, key=lambda score: score.b_rank_key)


def best_iteration(history: Sequence[ValidationScore]) -> int:
    """Returns the iteration that is best on B. Without tie-breaks, a tie goes to the earliest."""
    best = top = history[0]
    for score in history[1:]:
        top = highest([top, score])
        tied = [each for each in (best, score) if _ties(each, top)]
        best = max(tied, key=_tie_key)
    return best.iteration


def _ties(score: ValidationScore, top: ValidationScore) -> bool:
    own, highest_key = score.b_rank_key, top.b_rank_key
    if score.tie_break is None or own.floor_margin != highest_key.floor_margin:
        return own == highest_key
    return own == highest_key or round_score(highest_key.value - own.value) < score.tie_break.within


def _tie_key(score: ValidationScore) -> tuple[float, int]:
    own = score.tie_break
    return (own.probability or 0, -own.chars) if own else (0, 0)


def _best_parent(history: Sequence[ValidationScore], seed: int) -> int:
    """Builds on the prompt that is best on B, so that a regression is dropped."""
    return best_iteration(history)


def _last_parent(history: Sequence[ValidationScore], seed: int) -> int:
    """Builds on the latest prompt, even after a regression."""
    return history[-1].iteration


def _pareto_parent(history: Sequence[ValidationScore], seed: int) -> int:
    """Builds on a prompt that leads on some label of B, drawn by the number of labels it leads."""
    leaders = [_leader(history, label) for label in sorted(history[0].b_per_class_f1)]
    if not leaders:
        return best_iteration(history)
    # A hash, since `verify` must repeat the draw under any version of Python.
    draw = int.from_bytes(hashlib.sha256(f"{seed}:{len(history)}".encode()).digest())
    return leaders[draw % len(leaders)]


def _leader(history: Sequence[ValidationScore], label: str) -> int:
    # The objective breaks ties, so a dominated prompt never leads.
    return max(history, key=lambda s: (s.b_per_class_f1[label], s.b_rank_key)).iteration


ParentPolicy = Callable[[Sequence[ValidationScore], int], int]

POLICIES: dict[str, ParentPolicy] = {
    "last": _last_parent,
    "best": _best_parent,
    "pareto": _pareto_parent,
}


@dataclass(frozen=True)
class StopRules:
    """These rules end a run, in the order in which `signal` tries them. `None` turns one off."""

    target: float | None
    plateau: int | None
    iteration_cap: int | None
    token_budget: int | None
    cost_budget: float | None
    target_needs_best: bool = True
    """Before log format 3, any edit past the target stopped the run."""
    noise: float | None = None
    """An edit that is no better may gain this much on B by luck."""

    def is_reached(self, score: ValidationScore) -> bool:
        """Says whether a score reaches the target and every floor."""
        return self.target is not None and score.b_rank_key >= RankKey(0, self.target)

    def signal(
        self, history: Sequence[ValidationScore], tokens: int, cost: float | None
    ) -> DoneSignal | None:
        last = history[-1]
        is_best = best_iteration(history) == last.iteration or not self.target_needs_best
        if last.iteration > 0 and is_best and self.is_reached(last):
            return "threshold"
        if self.plateau is not None and last.iteration - highest(history).iteration >= self.plateau:
            return "plateau"
        if self._is_within_noise(history):
            return "within_noise"
        if self.iteration_cap is not None and last.iteration >= self.iteration_cap:
            return "budget_iterations"
        if self.token_budget is not None and tokens >= self.token_budget:
            return "budget_tokens"
        if self.cost_budget is not None and cost is not None and cost >= self.cost_budget:
            return "budget_cost"
        return None

    def _is_within_noise(self, history: Sequence[ValidationScore]) -> bool:
        """Says whether the edits gained, then levelled off, and left B too little to detect."""
        top = highest(history)
        if self.noise is None or not top.iteration or top.b_rank_key.floor_margin:
            return False
        room = 1 - top.b_rank_key.value
        if not room and self.target is None:
            return True
        if len(history) <= QUIET_EDITS + 1:
            return False
        earlier = highest(history[:-QUIET_EDITS]).b_rank_key
        gain = top.b_rank_key.value - earlier.value
        is_quiet = not earlier.floor_margin and gain < _QUIET_GAIN * self.noise
        return is_quiet and _GOOD_EDIT * room < self.noise


def validation_scores(iterations: Sequence[Iteration]) -> list[ValidationScore]:
    """Returns the scores on B. An edit that was dropped ranks below every other."""
    history = []
    for step in iterations:
        if step.dropped:
            history.append(ValidationScore(step.iteration, RankKey(-inf, -inf), {}))
        elif score := step.scores.get("B"):
            key = RankKey(-score.floor_shortfall, score.objective)
            history.append(ValidationScore(step.iteration, key, score.per_class_f1, step.tie_break))
    return history


def best_of(iterations: Sequence[Iteration]) -> int:
    """Returns the best on B, or else by another optimizer's own score, or else the baseline."""
    if accepted := [step.iteration for step in iterations if step.cut and step.cut.accepted]:
        return accepted[-1]  # A trim seeks the shortest prompt, and not the highest score.
    if on_b := validation_scores(iterations):
        return best_iteration(on_b)
    own = {s.iteration: s.optimizer_score for s in iterations if s.optimizer_score is not None}
    return max(own, key=own.__getitem__, default=0)


def next_parent(metadata: RunMetadata, iterations: Sequence[Iteration]) -> int:
    return POLICIES[metadata.policy or "last"](validation_scores(iterations), metadata.seed or 0)


def stop_rules(
    metadata: RunMetadata, iterations: Sequence[Iteration], budgets: Budgets
) -> StopRules:
    """Returns the rules in force. A default target that the baseline was past is turned off."""
    limits = budgets.iteration_cap, budgets.token_budget, budgets.cost_budget
    rules = StopRules(metadata.target, metadata.plateau, *limits, metadata.format_version >= 3)
    if metadata.rules.stops_within_noise and metadata.rows:
        truth = [row.labels[metadata.primary_axis or ""] for row in metadata.scored_rows["B"]]
        noise = chance_change(rows_that_count(truth, metadata.open_objective()))
        rules = replace(rules, noise=noise)
    is_past = any(map(rules.is_reached, validation_scores(iterations[:1])))
    return replace(rules, target=None) if metadata.target_is_default and is_past else rules


def done_signal(
    metadata: RunMetadata, iterations: Sequence[Iteration], budgets: Budgets
) -> DoneSignal | None:
    rules = stop_rules(metadata, iterations, budgets)
    tokens = iterations[-1].tokens_spent or 0
    return rules.signal(validation_scores(iterations), tokens, total_cost(iterations))


def compared_with(step: Iteration) -> int:
    """Returns the parent, or the iteration before where the log names none."""
    return max(0, step.iteration - 1) if step.parent is None else step.parent


def lineage(iterations: Sequence[Iteration], last: int) -> list[int]:
    """Returns the iterations from the baseline to this one, each built on the one before."""
    line = [last]
    while line[-1]:
        line.append(compared_with(iterations[line[-1]]))
    return line[::-1]


def total_cost(iterations: Sequence[Iteration]) -> float | None:
    costs = [step.cost for step in iterations if step.cost is not None]
    return round_score(fsum(costs)) if len(costs) == len(iterations) else None
