"""This keyless proposer for language models chooses rows of A as examples, and their order."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest
from math import ceil

from loop.axes.axis import shown
from loop.optimize.feedback import Brief, Feedback, NoProposal, Proposal
from loop.runlog.records import Row
from loop.text import count, listing

# Every example is paid for on every call, so the longest tenth of the rows is passed over.
_LENGTH_QUANTILE = 0.9
_REPLACED_SHARE = 1 / 3
# A failure of which the model is this sure may have a wrong label, which an example would teach.
_SUSPECT_CONFIDENCE = 0.99


class ExampleProposer:
    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [_revised(each) if each.examples else _first(each) for each in feedbacks]


def first_examples(brief: Brief, draw: int) -> tuple[str, ...]:
    """Draws from each label in turn, so that the examples favour none, and shuffles them."""
    chance, by_label = random.Random(draw), dict[str, list[Row]]()
    rows = _affordable(brief)
    for row in chance.sample(rows, len(rows)):
        by_label.setdefault(shown(row.labels[brief.axis.name]), []).append(row)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_label.values())))
    chosen = [row.id for row in in_turn][: brief.examples]
    return tuple(chance.sample(chosen, len(chosen)))


def _first(feedback: Feedback) -> Proposal:
    examples = first_examples(feedback.brief, feedback.draw)
    rationale = (
        "The prompt had no examples. These rows of A were drawn from each label in turn, and are "
        "shown in random order."
    )
    return Proposal(
        feedback.prompt, rationale, f"Added {count(len(examples), 'example')}", examples
    )


def _revised(feedback: Feedback) -> Proposal | NoProposal:
    """Failures from the largest confusions replace examples of labels that are given too often."""
    brief, chance = feedback.brief, random.Random(feedback.draw)
    affordable = {row.id for row in _affordable(brief)}
    failures = sorted(
        (each for each in feedback.failures if each.row.id in affordable),
        key=lambda each: (each.confidence or 0) >= _SUSPECT_CONFIDENCE,
    )
    wanted = max(brief.examples or 0, len(feedback.examples))
    added = failures[: ceil(wanted * _REPLACED_SHARE)]
    if not added:
        return NoProposal("no failure on A is short enough to be an example")
    kept, counts = chance.sample(feedback.examples, len(feedback.examples)), feedback.counts
    excess = dict(zip(brief.axis.labels, counts.given[0] - counts.support[0], strict=True))

    def label_of(row: Row) -> str:
        return shown(row.labels[brief.axis.name])

    while len(kept) + len(added) > wanted:
        sizes = Counter(map(label_of, [*kept, *(each.row for each in added)]))
        kept.remove(max(kept, key=lambda row: (sizes[label_of(row)], excess.get(label_of(row), 0))))
    ids = [row.id for row in kept] + [each.row.id for each in added]
    mistakes = dict.fromkeys(f"{shown(each.truth)} read as {shown(each.answer)}" for each in added)
    return Proposal(
        feedback.prompt,
        f"The new examples are failures from the largest confusions on A: {listing([*mistakes])}. "
        "They replace examples of the labels that had the most, or were given too often.",
        f"Made examples of {count(len(added), 'failure')}, and changed the order",
        tuple(chance.sample(ids, len(ids))),
    )


def _affordable(brief: Brief) -> list[Row]:
    lengths = sorted(len(row.text) for row in brief.a_rows)
    longest = max(500, lengths[int(_LENGTH_QUANTILE * (len(lengths) - 1))])
    return [row for row in brief.a_rows if len(row.text) <= longest]
