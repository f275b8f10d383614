"""The part of a budget that the search must leave, so that the run can end with a verdict."""

from loop.inference.forecast import likely_usage
from loop.inference.identity import MOST_CALLS
from loop.inference.predictor import Predictor
from loop.models.budget import Amount, worst_case
from loop.models.prices import cost_of
from loop.optimize.plan import RunPlan
from loop.runlog.items import Item
from loop.runlog.usage import Usage

# Four characters a token is too few tokens for newer tokenizers.
_MARGIN = 1.5


def room_for_verdict(
    plan: RunPlan, predictor: Predictor, answer_tokens: float | None = None
) -> Amount:
    """For any last pass over C, and for the check that the model is unchanged.

    `answer_tokens` is what a reply has taken in this run, once that is known.
    """
    held_out = [*map(Item.of, plan.rows["C"])]
    last_pass = held_out if plan.metadata.held_out == "end" else []
    items = last_pass + ([] if plan.model.is_pinned else held_out[:MOST_CALLS])
    if not (items and plan.model.is_metered):
        return Amount()
    price, batched = plan.model.price, bool(plan.metadata.batch)
    likely = likely_usage(predictor, items)
    output = likely.output_tokens if answer_tokens is None else answer_tokens * likely.calls
    usage = Usage(
        input_tokens=round(_MARGIN * likely.input_tokens), output_tokens=round(_MARGIN * output)
    )
    # The search's last call leaves the room that it had reserved for its reply.
    largest = predictor.request(max(items, key=lambda item: len(item.text)))
    last_call = worst_case(largest, 0, price, batched)
    return Amount(usage.tokens, cost_of(usage, price, batched=batched) or 0) + last_call
