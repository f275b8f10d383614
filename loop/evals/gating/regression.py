"""A candidate against a baseline, under a policy, model by model and case by case."""

from collections.abc import Sequence
from statistics import fmean

from loop.errors import LoopError
from loop.evals.evidence.changes import Change, Flip, RuleResult
from loop.evals.evidence.results import CaseResult, graded_metrics, meets
from loop.evals.evidence.stored import EvalRun
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Direction, Policy, Rule
from loop.metrics.intervals import paired_mean_interval

Pairs = Sequence[tuple[CaseResult, CaseResult]]


def pair_up(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> Pairs:
    """Each case on each model that both have: in the baseline, then in the candidate."""
    earlier = {(case.model, case.case_id): case for case in before}
    return [(old, new) for new in after if (old := earlier.get((new.model, new.case_id)))]


def paired_change(pairs: Pairs, metric: str) -> Change:
    before, after = ([pair[side].means[metric] for pair in pairs] for side in (0, 1))
    differences = [new - old for old, new in zip(before, after, strict=True)]
    return Change(
        fmean(before), fmean(after), fmean(differences), paired_mean_interval(differences)
    )


def strictest_policy(request: RunRequest, baseline: str) -> Policy:
    rules = [
        Rule(metric=metric, direction=definition.direction, severity="blocker", allowed_delta=0)
        for metric, definition in request.required_metrics.items()
    ]
    return Policy(baseline=baseline, rules=rules)


def check_rules(policy: Policy, request: RunRequest) -> None:
    for rule in policy.rules:
        definition = request.required_metrics.get(rule.metric)
        if definition is None:
            raise LoopError(
                f"the policy has a rule on {rule.metric}, which the run did not measure"
            )
        if definition.direction != rule.direction:
            raise LoopError(
                f"the policy says {rule.direction} for {rule.metric}, "
                f"but its evaluator says {definition.direction}"
            )


def apply_rules(policy: Policy, run: EvalRun, pairs: Pairs) -> list[RuleResult]:
    return [
        _apply_rule(rule, model, [pair for pair in pairs if pair[1].model == model])
        for model in run.models
        for rule in policy.rules
    ]


def find_flips(policy: Policy, run: EvalRun, pairs: Pairs) -> list[Flip]:
    """Those that got worse come first."""
    graded = graded_metrics(run.evidence.request, [case for pair in pairs for case in pair])
    directions = {rule.metric: rule.direction for rule in policy.rules if rule.metric in graded}
    flips = [flip for before, after in pairs if (flip := _flip(before, after, directions))]
    return sorted(flips, key=lambda flip: not flip.worse)


def _apply_rule(rule: Rule, model: str, pairs: Pairs) -> RuleResult:
    change = paired_change(pairs, rule.metric)
    limits = [] if rule.floor is None else [rule.floor]
    if rule.allowed_delta is not None:
        sign = 1 if rule.direction == "higher_is_better" else -1
        limits.append(change.before - sign * rule.allowed_delta)
    passed = all(meets(change.after, limit, rule.direction) for limit in limits)
    return RuleResult(model=model, change=change, passed=passed, **dict(rule))


def _flip(before: CaseResult, after: CaseResult, directions: dict[str, Direction]) -> Flip | None:
    scores = {
        metric: (before.means[metric], after.means[metric])
        for metric in directions
        if before.means[metric] != after.means[metric]
    }
    if not scores:
        return None
    worse = any(not meets(new, old, directions[metric]) for metric, (old, new) in scores.items())
    outputs = next(
        (old.output, new.output)
        for old, new in zip(before.trials, after.trials, strict=True)
        if any(old.scores[metric] != new.scores[metric] for metric in scores)
    )
    return Flip(after.model, after.case_id, worse, scores, *outputs)
