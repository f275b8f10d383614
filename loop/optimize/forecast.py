"""What a run will spend, estimated before any call."""

import json
from dataclasses import dataclass

from loop.classifiers import classification_requests
from loop.models.budget import CHARS_PER_TOKEN, Amount, likely_input_tokens, worst_case
from loop.models.messages import Request
from loop.models.prices import cost_of
from loop.optimize.feedback import Feedback, sample_failures
from loop.optimize.heats import heats
from loop.optimize.plan import Plan
from loop.optimize.proposers.language_model import proposal_request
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


def forecast(plan: Plan) -> Forecast | None:
    """`None` if the run makes no paid call."""
    if not (_is_paid(plan.metadata.model) or _is_paid(plan.proposer)):
        return None
    start = plan.metadata.start_prompt
    baseline = _estimate(plan, _scoring(plan, start, 0), Usage())
    rounds, fits = [], []
    for prompt in (start, start.ljust(plan.constraints.max_chars)):
        each = _estimate(plan, _scoring(plan, prompt, _race_rows(plan)), _proposing(plan, prompt))
        rounds.append(each)
        fits.append(_fit(plan.metadata, baseline, each, _reserved_to_propose(plan, prompt)))
    return Forecast(baseline, rounds[0], fits[0], fits[1])


def _is_paid(model: str) -> bool:
    return model.startswith(("anthropic:", "openai:"))


def _scoring(plan: Plan, prompt: str, extra_rows: int) -> Usage:
    if not _is_paid(plan.metadata.model):
        return Usage()
    requests = classification_requests(prompt, list(set(plan.texts)), plan.labels)
    answer = json.dumps({axis: labels[0] for axis, labels in plan.labels.items()})
    calls = len(requests) + extra_rows
    return Usage(
        calls=calls,
        input_tokens=sum(map(likely_input_tokens, requests)) * calls // len(requests),
        output_tokens=calls * len(answer) // CHARS_PER_TOKEN,
    )


def _race_rows(plan: Plan) -> int:
    """The rows that the losers classify, a merged candidate among them."""
    schedule = heats(plan.candidates + (plan.candidates > 1), len(plan.rows["A"]))
    return sum(heat.rows * (heat.entrants - heat.survivors) for heat in schedule)


def _proposal_request(plan: Plan, prompt: str) -> Request:
    a_rows = plan.rows["A"]
    failures = sample_failures(a_rows, plan.axis, [None] * len(a_rows), plan.feedback_rows, 0)
    return proposal_request(
        Feedback(prompt, plan.axis, plan.labels, failures, {}, plan.constraints)
    )


def _proposing(plan: Plan, prompt: str) -> Usage:
    if not _is_paid(plan.proposer):
        return Usage()
    return Usage(
        calls=plan.candidates,
        input_tokens=plan.candidates * likely_input_tokens(_proposal_request(plan, prompt)),
        output_tokens=plan.candidates * (len(prompt) // CHARS_PER_TOKEN + _RATIONALE_TOKENS),
    )


def _reserved_to_propose(plan: Plan, prompt: str) -> Amount:
    if not _is_paid(plan.proposer):
        return Amount()
    request = _proposal_request(plan, prompt)
    return worst_case(request, request.max_tokens, plan.metadata.prices.get(plan.proposer), False)


def _estimate(plan: Plan, scoring: Usage, proposing: Usage) -> Estimate:
    prices, batched = plan.metadata.prices, bool(plan.metadata.batch)
    first = cost_of(scoring, prices.get(plan.metadata.model), batched=batched)
    second = cost_of(proposing, prices.get(plan.proposer))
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
