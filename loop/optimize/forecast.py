"""What a run will spend, estimated before any call."""

import json
from dataclasses import dataclass

from loop.errors import LoopError
from loop.models.budget import CHARS_PER_TOKEN, Amount, likely_input_tokens, worst_case
from loop.models.messages import Request
from loop.models.prices import cost_of
from loop.optimize.feedback import Feedback
from loop.optimize.heats import heats
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.language_model import proposal_request
from loop.runlog.items import Item
from loop.runlog.records import Budgets, Usage

_RATIONALE_TOKENS = 200


@dataclass(frozen=True)
class Estimate:
    calls: int
    tokens: int
    cost: float | None


@dataclass(frozen=True)
class Forecast:
    """At four characters a token, with no cache hit, no thinking and no rejected proposal."""

    baseline: Estimate
    iteration: Estimate
    """With a prompt as long as the start prompt."""
    iterations_fit: int
    iterations_fit_at_length_cap: int


def forecast(plan: RunPlan) -> Forecast | None:
    """`None` if the run makes no paid call."""
    if not (plan.model.is_metered or plan.proposer.is_metered):
        return None
    start = plan.metadata.start_prompt
    baseline = _estimate(plan, _scoring(plan, start, 0, 0), Usage())
    rounds, fits = [], []
    for prompt in (start, start.ljust(plan.brief.constraints.max_chars)):
        each = _estimate(
            plan, _scoring(plan, prompt, 1, _race_rows(plan)), _proposing(plan, prompt)
        )
        rounds.append(each)
        fits.append(_fit(plan.metadata, baseline, each, _reserved_to_propose(plan, prompt)))
    return Forecast(baseline, rounds[0], fits[0], fits[1])


def require_room(expected: Forecast | None, budgets: Budgets) -> None:
    if expected and expected.iterations_fit < min(1, budgets.iteration_cap or 0):
        tokens = expected.baseline.tokens + expected.iteration.tokens
        raise LoopError(
            f"no iteration fits the budget: the baseline and one edit need at least {tokens:,} "
            "tokens, and room to reserve each call's worst case. "
            "Raise --token-budget or --cost-budget. Nothing was spent"
        )


def _scoring(plan: RunPlan, prompt: str, iteration: int, extra_rows: int) -> Usage:
    if not plan.model.is_metered:
        return Usage()
    items = {Item.of(row) for split in plan.splits_of(iteration) for row in plan.rows[split]}
    requests = [plan.call_format.request(prompt, item) for item in items]
    answer = json.dumps({name: axis.labels[0] for name, axis in plan.call_format.axes.items()})
    calls = len(requests) + extra_rows
    return Usage(
        calls=calls,
        input_tokens=sum(map(likely_input_tokens, requests)) * calls // len(requests),
        output_tokens=calls * len(answer) // CHARS_PER_TOKEN,
    )


def _race_rows(plan: RunPlan) -> int:
    """The rows that the losers classify, a merged candidate among them."""
    schedule = heats(plan.candidates + (plan.candidates > 1), len(plan.rows["A"]))
    return sum(heat.rows * (heat.entrants - heat.survivors) for heat in schedule)


def _proposal_request(plan: RunPlan, prompt: str) -> Request:
    all_wrong = Feedback.of(plan.brief, prompt, [None] * len(plan.rows["A"]))
    return proposal_request(all_wrong.sampled(plan.brief.failures_shown, 0))


def _proposing(plan: RunPlan, prompt: str) -> Usage:
    if not plan.proposer.is_metered:
        return Usage()
    return Usage(
        calls=plan.candidates,
        input_tokens=plan.candidates * likely_input_tokens(_proposal_request(plan, prompt)),
        output_tokens=plan.candidates * (len(prompt) // CHARS_PER_TOKEN + _RATIONALE_TOKENS),
    )


def _reserved_to_propose(plan: RunPlan, prompt: str) -> Amount:
    if not plan.proposer.is_metered:
        return Amount()
    request = _proposal_request(plan, prompt)
    return worst_case(request, request.max_tokens, plan.proposer.price, False)


def _estimate(plan: RunPlan, scoring: Usage, proposing: Usage) -> Estimate:
    batched = bool(plan.metadata.batch)
    first = cost_of(scoring, plan.model.price, batched=batched)
    second = cost_of(proposing, plan.proposer.price)
    total = scoring + proposing
    cost = None if first is None or second is None else first + second
    return Estimate(total.calls, total.tokens, cost)


def _fit(limits: Budgets, baseline: Estimate, each: Estimate, reserved: Amount) -> int:
    """-1 if not even the baseline fits. A round starts only if its reservation fits too."""

    def rounds(left: float, cost: float, reservation: float) -> int:
        return -1 if left < 0 else max(0, int((left - max(0, reservation - cost)) // cost))

    counts = [limits.iteration_cap or 0]
    if limits.token_budget is not None:
        counts.append(rounds(limits.token_budget - baseline.tokens, each.tokens, reserved.tokens))
    if limits.cost_budget is not None and each.cost:
        counts.append(
            rounds(limits.cost_budget - (baseline.cost or 0), each.cost, reserved.dollars)
        )
    return min(counts)
