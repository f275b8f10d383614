"""A pairwise judge, asked in both orders. The two answers make one prediction."""

from dataclasses import replace

from loop.inference.prediction import Prediction
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.runlog.items import Item
from loop.runlog.probabilities import likeliest
from loop.runlog.setup import Swap
from loop.task.classifier_setup import row_text

FLIPPED = "flipped"


def mirrored(item: Item, swap: Swap) -> Item:
    fields = dict(item.fields)
    first, second = swap.columns
    fields[first], fields[second] = fields[second], fields[first]
    return Item(row_text(fields), tuple(fields.items()))


def combined(own: Prediction, other: Prediction, template: RequestTemplate) -> Prediction:
    """The mean of their probabilities decides. Without any, only an answer of both stands."""
    assert template.setup.swap
    names = dict(zip(template.setup.swap.labels, template.setup.swap.labels[::-1], strict=True))
    axis = template.primary
    back = names.get(other.label, other.label) if isinstance(other.label, str) else other.label
    answer: Value | None = own.label if own.label == back else None
    probabilities = {name: chances for name, chances in own.probabilities.items() if name != axis}
    if (these := own.probabilities.get(axis)) and (those := other.probabilities.get(axis)):
        mean = {x: (chance + those.get(names.get(x, x), 0)) / 2 for x, chance in these.items()}
        probabilities[axis], answer = mean, likeliest(mean, several=False)
    has_both = own.label is not None and back is not None
    return replace(
        own,
        label=answer,
        labels=own.labels | {axis: answer},
        probabilities=probabilities,
        cause=(own.cause or other.cause or FLIPPED) if answer is None else None,
        flip=(own.label, back) if has_both and own.label != back else None,
        reply=own.reply and f"{own.reply}\n\nWith the two texts swapped:\n{other.reply}",
        cost=None if own.cost is None or other.cost is None else own.cost + other.cost,
    )
