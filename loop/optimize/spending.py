"""This module forecasts what a run will spend, and keeps its accounts as it goes.

The search must leave part of each budget unspent, so that the run can end with a verdict.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any, Literal

from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits, Estimate, likely_usage
from loop.inference.model_changes import MOST_CALLS
from loop.inference.session import Session
from loop.metrics.objectives import round_score
from loop.models.budget import (
    CHARS_PER_TOKEN,
    Amount,
    BudgetReached,
    likely_input_tokens,
    worst_case,
)
from loop.models.model import LanguageModel
from loop.models.prices import cost_of, prices_date
from loop.optimize.feedback import EarlierEdit, Feedback
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.examples import random_examples
from loop.optimize.proposers.sources import EXAMPLES, proposal_request
from loop.optimize.settings import default_examples, rungs
from loop.runlog.decisions import total_cost
from loop.runlog.records import Budgets, Item, Iteration, Probe, RunSummary, Trial
from loop.runlog.schedule import largest_probe
from loop.runlog.setup import Usage

# Four characters a token is too few tokens for newer tokenizers.
_MARGIN = 1.5
_RATIONALE_TOKENS = 200
# In the runs that we have, a language model's edit took about half of the room under the length
# cap, and Claude's first edits added about 3,000 characters each.
_SHARE_OF_ROOM = 0.5
_MOST_GROWTH = 3000
_MOST_ROUNDS = 10_000

Limit = Literal["max_iterations", "token_budget", "cost_budget"]


def room_for_verdict(
    plan: RunPlan, predictor: Predictor, answer_tokens: float | None = None
) -> Amount:
    """Returns the room for any last pass over C, and for the check that the model is unchanged.

    `answer_tokens` is what a reply has taken in this run, once that is known.
    """
    held_out = [*map(Item.of, plan.rows["C"])]
    last_pass = held_out if plan.metadata.held_out == "end" else []
    items = last_pass + ([] if plan.model.is_pinned else held_out[:MOST_CALLS])
    if not (items and plan.model.is_metered):
        return Amount()
    price, batched = plan.model.price, bool(plan.metadata.batch)
    likely = likely_usage(predictor, predictor.asked_about(items), answer_tokens)
    usage = Usage(**{name: round(_MARGIN * count) for name, count in likely})
    # The search's last call leaves the room that it had reserved for its reply.
    largest = predictor.request(max(items, key=lambda item: len(item.text)))
    last_call = worst_case(largest, 0, price, batched)
    return Amount(usage.tokens, cost_of(usage, price, batched=batched) or 0) + last_call


class Ledger:
    """A ledger holds what the log has recorded as spent, and what the round under way has added."""

    def __init__(
        self,
        plan: RunPlan,
        session: Session,
        last_stop: RunSummary | None,
        trials: Sequence[Trial | Probe] = (),
    ) -> None:
        self._plan = plan
        self._session = session
        self._meter = session.meter
        self._last_stop = last_stop
        self._trials = trials
        self._room = Amount()

    def begin_round(self, logged: Sequence[Iteration]) -> None:
        """Starts counting a round, from whatever an interrupted attempt at it has already paid."""
        earlier = Amount((logged[-1].tokens_spent or 0) if logged else 0, total_cost(logged) or 0)
        self._session.begin_step(len(logged), earlier)
        tried = sum((each.usage for each in self._trials if each.iteration == len(logged)), Usage())
        if tried.tokens > self._meter.usage.tokens:  # They were paid for with another cache.
            self._meter.usage = tried
            self._meter.dollars = cost_of(tried, self._plan.model.price) or 0
        stop = self._last_stop
        # A log that is resumed with another cache has only its summary's word for that round.
        if stop and stop.final_iteration == len(logged) - 1:
            unlogged = stop.unfinished_usage or Usage()
            if unlogged.tokens > self._meter.usage.tokens:
                self._meter.usage = unlogged
                self._meter.dollars = max(0, (stop.total_cost or 0) - earlier.dollars)

    def keep_room_for_verdict(self, logged: Sequence[Iteration], version: PromptVersion) -> None:
        """Keeps the room for the longest of these prompts, since any of them may win."""
        plan = self._plan
        if not plan.model.is_metered:
            return
        item = Item.of(plan.rows["C"][0])
        predictors = (plan.predictor(*each) for each in (version, *map(PromptVersion.of, logged)))
        longest = max(predictors, key=lambda each: len(each.request(item).input_text))
        paid, seen = logged[0].usage or Usage(), self._session.reply_tokens(plan.model)
        answer = paid.output_tokens / paid.calls if paid.calls else seen
        self._set_aside(room_for_verdict(plan, longest, answer))

    def release_room(self) -> None:
        self._set_aside(Amount())

    def shortfall(self, budget: BudgetReached) -> float:
        """Returns what the step that did not fit needed, the room for the verdict included."""
        room = self._room.tokens if budget.signal == "budget_tokens" else self._room.dollars
        return budget.needed + room

    def round_fields(self) -> dict[str, Any]:
        return {
            "tokens_spent": self._meter.spent.tokens,
            "usage": self._meter.usage,
            "cost": self._dollars(self._meter.dollars),
        }

    def total_fields(self) -> dict[str, Any]:
        return {
            "total_tokens_spent": self._meter.spent.tokens,
            "total_cost": self._dollars(self._meter.spent.dollars),
            "unfinished_usage": self._meter.usage,
        }

    def _set_aside(self, room: Amount) -> None:
        tokens, dollars = self._session.limits.token_budget, self._session.limits.cost_budget
        self._room = room
        self._meter.token_budget = None if tokens is None else tokens - room.tokens
        self._meter.cost_budget = None if dollars is None else dollars - room.dollars

    def _dollars(self, amount: float) -> float | None:
        return None if None in self._plan.metadata.prices.values() else round_score(amount)


@dataclass(frozen=True)
class Forecast:
    """This is at four characters a token, with no rejected proposal and no discount for
    a prefix.
    """

    baseline: Estimate
    iteration: Estimate
    """The first edit takes this, with a prompt as long as the start prompt, and no probe."""
    iterations_fit: int
    """This many fit as the prompt gains words and examples in the usual way, if each is probed for
    and none is dropped. It is -1 if the baseline does not fit."""
    iterations_fit_at_length_cap: int
    iterations_fit_without_growth: int
    binding_limit: Limit
    """This limit ends the run after `iterations_fit`, unless it has stopped before."""
    total: Estimate
    """This covers the baseline and `iterations_fit` iterations."""
    probe_calls: int = 0
    """An iteration may make up to this many more calls, to find failures for the proposer."""
    drops_losers: bool = False

    def __str__(self) -> str:
        fit, most = max(0, self.iterations_fit), self.iterations_fit_without_growth
        without_growth = f" ({most} if the prompt does not grow)" if most > fit else ""
        varies = [
            self.probe_calls
            and f"up to {self.probe_calls:,} more calls if it needs fresh failures",
            self.drops_losers and "fewer if it is dropped on B",
        ]
        return (
            f"Forecast (an estimate before cache discounts; price table of {prices_date()}):\n"
            f"  baseline        {self.baseline}\n"
            f"  each iteration  {self.iteration}, and more as the prompt grows\n"
            + "".join(f"                  {line}\n" for line in varies if line)
            + f"  whole run       {self.total}\n"
            f"  iterations that fit the limits: {fit}{without_growth}; "
            f"--{self.binding_limit.replace('_', '-')} is reached first"
        )


@dataclass(frozen=True)
class _Round:
    estimate: Estimate
    reserved: Amount
    """A round starts only if the worst case of its proposal fits too."""
    kept: Amount
    """A round must leave this for the verdict."""


def forecast(plan: RunPlan) -> Forecast | None:
    """Estimates the run before any call, or returns `None` if none of its calls is counted."""
    if not (plan.model.is_metered or plan.proposer.is_metered):
        return None
    start, limits = plan.metadata.start_prompt, plan.metadata
    baseline, reply_tokens = _baseline(plan)
    cap = len(start) if plan.proposer.name == EXAMPLES else plan.brief.constraints.max_chars
    # A tokenizer would make next to nothing of spaces alone.
    grown = (start + " and" * cap)[: max(cap, len(start))]
    fixed, usual = (_examples(plan, x) for x in (plan.brief.examples, _usual_examples(plan)))
    probed = largest_probe(limits) if limits.rules.fresh_failures else 0

    def rounds(prompt: str, examples: tuple[str, ...], probed: int) -> tuple[_Round, _Round]:
        return _rounds(plan, PromptVersion(prompt, examples), probed, reply_tokens)

    least = rounds(start, fixed, 0)
    shortest, longest = (rounds(prompt, usual, probed) for prompt in (start, grown))
    shares = _shares_of_room_used(cap - len(start))
    growing = map(_between, _in_turn(shortest), _in_turn(longest), shares)
    fit, binding_limit, total = _fit(limits, baseline, growing)
    return Forecast(
        baseline,
        least[0].estimate,
        iterations_fit=fit,
        iterations_fit_at_length_cap=_fit(limits, baseline, _in_turn(longest))[0],
        iterations_fit_without_growth=_fit(limits, baseline, _in_turn(least))[0],
        binding_limit=binding_limit,
        total=total,
        probe_calls=probed * (2 if limits.swap else 1),
        drops_losers=bool(limits.rules.b_stages),
    )


def _in_turn(rounds: tuple[_Round, _Round]) -> Iterator[_Round]:
    return chain(rounds[:1], repeat(rounds[1]))


def _usual_examples(plan: RunPlan) -> int | None:
    """Returns how many examples an edit is likely to have."""
    if plan.brief.examples is not None or not plan.metadata.rules.most_examples:
        return plan.brief.examples
    usual = default_examples(len(plan.axis.labels), plan.metadata.rows or {})
    return min(usual, plan.metadata.rules.most_examples)


def _examples(plan: RunPlan, number: int | None) -> tuple[str, ...]:
    if number is None:
        return plan.baseline.examples
    return random_examples(replace(plan.brief, examples=number), 0)


def require_room(expected: Forecast | None, budgets: Budgets) -> None:
    if expected and expected.iterations_fit_without_growth < min(1, budgets.iteration_cap or 0):
        least = expected.baseline + expected.iteration
        needed, flag = f"{least.tokens:,} tokens", "--token-budget"
        if expected.binding_limit == "cost_budget":
            needed, flag = f"${least.cost or 0:,.4f}", "--cost-budget"
        raise LoopError(
            f"no iteration fits the budget: the baseline and one edit need at least {needed}, and "
            f"room for the verdict and each call's worst case. Raise {flag}. Nothing was spent"
        )


def _shares_of_room_used(room: int) -> Iterator[float]:
    used = 0.0
    while True:
        used += min(_MOST_GROWTH, _SHARE_OF_ROOM * (room - used))
        yield used / room if room > 0 else 0


def _baseline(plan: RunPlan) -> tuple[Estimate, float | None]:
    """Estimates the baseline without its cached replies, and returns their mean length too."""
    classifier, items = plan.predictor(*plan.baseline), _items(plan, 0)
    # The cache's keys need the provider, and so a key. Without one, every call is counted.
    with suppress(LoopError), Session(CallLimits(batch=bool(plan.metadata.batch))) as session:
        if _runs_here(plan) or (plan.model.is_metered and session.cache.last_call()):
            return session.forecast(classifier, items), session.reply_tokens(plan.model)
    usage = likely_usage(classifier, set(classifier.asked_about(items)))
    return Estimate.of(usage, plan.model.price, batched=bool(plan.metadata.batch)), None


def _runs_here(plan: RunPlan) -> bool:
    return isinstance(plan.model, LanguageModel) and plan.model.runs_here


def _items(plan: RunPlan, iteration: int) -> set[Item]:
    return {Item.of(row) for split in plan.splits_of(iteration) for row in plan.rows[split]}


def _rounds(
    plan: RunPlan, version: PromptVersion, probed: int, reply_tokens: float | None
) -> tuple[_Round, _Round]:
    """Estimates the first round, whose request lists more of A, and a later one."""
    classifier = plan.predictor(*version)
    scoring = _scoring(plan, classifier, probed, reply_tokens)
    kept = room_for_verdict(plan, classifier, reply_tokens)
    if not plan.proposer.is_metered:
        return _Round(scoring, Amount(), kept), _Round(scoring, Amount(), kept)
    all_wrong = Feedback.of(plan.brief, version.prompt, [None] * len(plan.rows["A"]))
    first = all_wrong.sampled(plan.brief.failures_shown, 0)
    later = replace(
        first,
        earlier_edits=[EarlierEdit("", 0, 0, 0, True)],
        examples=plan.metadata.rows_of_a(version.examples),
    )

    def with_proposals(feedback: Feedback) -> _Round:
        request, price = proposal_request(feedback), plan.proposer.price
        reply = len(version.prompt) // CHARS_PER_TOKEN + _RATIONALE_TOKENS
        usage = Usage(
            calls=plan.candidates,
            input_tokens=plan.candidates * likely_input_tokens(request),
            output_tokens=plan.candidates * reply,
        )
        reserved = worst_case(request, request.max_tokens, price, False)
        return _Round(scoring + Estimate.of(usage, price), reserved, kept)

    return with_proposals(first), with_proposals(later)


def _between(shortest: _Round, longest: _Round, share: float) -> _Round:
    """Interpolates a round's cost, which is linear in the prompt's length."""
    low, high = shortest.estimate, longest.estimate
    tokens = round(low.tokens + share * (high.tokens - low.tokens))
    cost = None if low.cost is None else low.cost + share * ((high.cost or 0) - low.cost)
    seconds = low.seconds and low.seconds + share * ((high.seconds or 0) - low.seconds)
    least, most = shortest.kept, longest.kept
    kept = Amount(
        round(least.tokens + share * (most.tokens - least.tokens)),
        least.dollars + share * (most.dollars - least.dollars),
    )
    return _Round(Estimate(low.calls, tokens, cost, seconds), shortest.reserved, kept)


def _fit(
    limits: Budgets, baseline: Estimate, rounds: Iterator[_Round]
) -> tuple[int, Limit, Estimate]:
    """Returns how many rounds fit, the limit that allows no more, and what is then spent."""
    if passed := _limit_passed(limits, baseline.tokens, baseline.cost or 0):
        return -1, passed, baseline
    spent, cap = baseline, limits.iteration_cap or 0
    for done, each in enumerate(islice(rounds, min(cap, _MOST_ROUNDS))):
        tokens = spent.tokens + max(each.estimate.tokens, each.reserved.tokens)
        dollars = (spent.cost or 0) + max(each.estimate.cost or 0, each.reserved.dollars)
        if passed := _limit_passed(limits, tokens + each.kept.tokens, dollars + each.kept.dollars):
            return done, passed, spent
        spent += each.estimate
    return cap, "max_iterations", spent


def _limit_passed(limits: Budgets, tokens: int, dollars: float) -> Limit | None:
    """Returns the limit that is passed or, of two, the one that is passed by more."""
    shares: dict[Limit, float] = {
        "token_budget": tokens / limits.token_budget if limits.token_budget else 0,
        "cost_budget": dollars / limits.cost_budget if limits.cost_budget else 0,
    }
    limit = max(shares, key=shares.__getitem__)
    return limit if shares[limit] > 1 else None


def _scoring(
    plan: RunPlan, classifier: Predictor, probed: int, reply_tokens: float | None
) -> Estimate:
    items = _items(plan, 1)
    asked, share = classifier.asked_about(items), 1 + (probed + _halving_rows(plan)) / len(items)
    if _runs_here(plan):
        with Session() as session:
            once = session.forecast_here(classifier, asked)
        calls, tokens = round(once.calls * share), round(once.tokens * share)
        return Estimate(calls, tokens, seconds=(once.seconds or 0) * share)
    likely = likely_usage(classifier, asked, reply_tokens)
    usage = Usage(**{name: round(count * share) for name, count in likely})
    return Estimate.of(usage, plan.model.price, batched=bool(plan.metadata.batch))


def _halving_rows(plan: RunPlan) -> int:
    """Counts the rows that the losers classify, a merged candidate among them."""
    schedule = rungs(plan.candidates + (plan.candidates > 1), len(plan.rows["A"]))
    return sum(rung.rows * (rung.candidates - rung.survivors) for rung in schedule)
