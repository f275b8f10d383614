"""This keyless proposer for language models chooses rows of A as examples, and their order.

It takes an example to pull the texts that resemble it toward its label, and picks the rows that
would so raise the classifier's probability of the true label most, over all of A.
"""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest
from math import ceil

import numpy as np

from loop.axes.axis import shown
from loop.errors import LoopError
from loop.metrics.counts import Floats
from loop.models import embedders
from loop.models.model import LOCAL_MODELS
from loop.models.resolution import default_model
from loop.optimize.feedback import AnsweredRow, Brief, Feedback, NoProposal, Proposal
from loop.runlog.records import Row
from loop.runlog.schedule import stratified
from loop.text import count, listing

# Every example is paid for on every call, so the longest tenth of the rows is passed over.
_LENGTH_QUANTILE = 0.9
_REPLACED_SHARE = 1 / 3
# A failure of which the model is this sure may have a wrong label, which an example would teach.
_SUSPECT_CONFIDENCE = 0.99
# Examples are chosen among this many rows, which bounds the time and the memory.
_MOST_ROWS = 1500
# An example's pull on a row grows e-fold with this many standard deviations of similarity.
_REACH = 0.7
# The classifier's probabilities are mixed with this share of even ones, since it is overconfident.
_DOUBT = 0.5
# Without any example, a label has the pull of so many examples of average similarity.
_OWN_PULL = 2.0


class ExampleProposer:
    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        if feedbacks[0].brief.rules.example_choice == "random":
            return [_revised(each) if each.examples else _first(each) for each in feedbacks]
        return [
            _covering(each, is_first=not (at or each.rejections or each.earlier_edits))
            for at, each in enumerate(feedbacks)
        ]


def own_examples(feedback: Feedback) -> tuple[str, ...]:
    """Returns the loop's examples for a prompt that has none, where the proposer named none."""
    if feedback.brief.rules.example_choice == "random":
        return random_examples(feedback.brief, len(feedback.earlier_edits))
    return _in_mixed_order(_Coverage(feedback).chosen([]), feedback)


class _Coverage:
    """A small model of how examples would move the classifier's answers on A."""

    def __init__(self, feedback: Feedback, draw: int | None = None) -> None:
        """With a `draw`, the rows are weighed at random, so that each draw chooses differently."""
        self._brief = brief = feedback.brief
        answered = [*feedback.wrong, *feedback.right]
        in_order = (brief.a_rows[at] for at in stratified(brief.a_rows, brief.axis.name))
        by_id = {row.id: row for row in (*feedback.examples, *in_order)}
        self._rows = [*by_id.values()][: _MOST_ROWS + len(feedback.examples)]
        self._places = {row.id: at for at, row in enumerate(self._rows)}
        names = [shown(row.labels[brief.axis.name]) for row in self._rows]
        self._labels = list(dict.fromkeys(names))
        self._truth = np.array([self._labels.index(name) for name in names])
        self._pull = _pull([row.text for row in self._rows])
        self._prior = self._probabilities([x for x in answered if x.row.id in self._places])
        # Labels count nearly alike, as in macro-F1, without a stray row counting for a whole label.
        self._weights = 1 / np.sqrt(np.bincount(self._truth)[self._truth])
        if draw is not None:
            self._weights *= np.random.default_rng(draw).exponential(size=len(self._rows))

    def chosen(self, kept: Sequence[Row], barred: Sequence[Row] = ()) -> list[Row]:
        """Adds rows to those that are kept, one at a time, of the labels that have fewest."""
        wanted = self._brief.examples or 0
        allowed = {row.id for row in _affordable(self._brief)} - {row.id for row in barred}
        is_free = np.array([row.id in allowed for row in self._rows])
        odds, places = _OWN_PULL * self._prior, [self._places[row.id] for row in kept]
        for turn in range(max(wanted, len(kept))):
            if turn == len(places):
                if not is_free.any():
                    break
                uses = np.bincount(self._truth[places], minlength=len(self._labels))[self._truth]
                # A model leans to a label that has more examples than the others.
                is_open = is_free & (uses == uses[is_free].min())
                places.append(int(np.where(is_open, self._gains(odds), -np.inf).argmax()))
            at, label = places[turn], self._truth[places[turn]]
            odds[:, label] += self._prior[:, label] * self._pull[:, at]
            is_free[at] = False
        return [self._rows[at] for at in places]

    def _gains(self, odds: Floats) -> Floats:
        """Returns what each row, as one more example, adds to the log-probability of the truth."""
        added = self._prior[:, self._truth] * self._pull
        true_odds = odds[np.arange(len(odds)), self._truth][:, None]
        helps = np.log1p(added / true_odds) * (self._truth[:, None] == self._truth)
        gains = helps - np.log1p(added / odds.sum(axis=1, keepdims=True))
        return np.asarray(self._weights @ gains).round(9)

    def _probabilities(self, answered: Sequence[AnsweredRow]) -> Floats:
        """Returns the classifier's probabilities. An unscored row gets those of rows like it."""
        even = np.full((len(self._rows), len(self._labels)), 1 / len(self._labels))
        if not answered:
            return even
        known = np.array([self._of_row(each) for each in answered])
        places = [self._places[each.row.id] for each in answered]
        alike = self._pull[:, places] * (self._truth[:, None] == self._truth[places])
        total = alike.sum(axis=1, keepdims=True)
        guessed = np.where(total > 0, alike @ known / np.maximum(total, 1e-12), even)
        guessed[places] = known
        return np.asarray((1 - _DOUBT) * guessed + _DOUBT * even)

    def _of_row(self, answered: AnsweredRow) -> list[float]:
        has_chances = answered.probabilities and not self._brief.axis.takes_several
        chances = answered.probabilities if has_chances else {shown(answered.answer): 1.0}
        return [(chances or {}).get(label, 0.0) for label in self._labels]


def _pull(texts: Sequence[str]) -> Floats:
    """Returns how much each text, by column, pulls each other one, by row. The mean is 1."""
    try:
        embedder = LOCAL_MODELS[default_model(texts)].embedder()
    except LoopError:  # The embedding model cannot be downloaded, and the classifier needs none.
        embedder = embedders.word_stems()
    vectors = embedder.embed(texts).astype(np.float64)
    similarity, is_other = vectors @ vectors.T, ~np.eye(len(texts), dtype=bool)
    spread = max(1e-6, similarity[is_other].std()) if len(texts) > 1 else 1
    nearest = similarity.max(axis=1, where=is_other, initial=-1, keepdims=True)
    pull = np.exp(np.minimum(0, similarity - nearest) / (_REACH * spread)) * is_other
    return np.asarray(pull / np.maximum(pull.mean(axis=1, keepdims=True), 1e-12))


def _covering(feedback: Feedback, *, is_first: bool) -> Proposal | NoProposal:
    """Chooses a first set of examples, or replaces a part of the current one."""
    current = random.Random(feedback.draw).sample(feedback.examples, len(feedback.examples))
    replaced = ceil(len(current) * _REPLACED_SHARE)
    kept = current[replaced:][: max(0, (feedback.brief.examples or 0) - 1)]
    coverage = _Coverage(feedback, None if is_first else feedback.draw)
    chosen = coverage.chosen(kept, barred=current)
    if not (added := len(chosen) - len(kept)):
        return NoProposal("no other row of A is short enough to be an example")
    confusions = [pair.replace("->", " read as ") for pair in feedback.confusions]
    rationale = (
        "Each new example is the row that most resembles other rows of its label on which the "
        "classifier is wrong or unsure, and least those of other labels. The largest confusions on "
        f"A were {listing(confusions[:3])}."
    )
    summary = f"Chose {count(added, 'example')} to cover the labels"
    if current:
        summary = f"Kept {count(len(kept), 'example')}, and chose {added:,} for what is still wrong"
    return Proposal(feedback.prompt, rationale, summary, _in_mixed_order(chosen, feedback))


def _in_mixed_order(rows: Sequence[Row], feedback: Feedback) -> tuple[str, ...]:
    """Spreads each label's examples out, and ends on one of each, since a model leans
    to the last.
    """
    mixed = random.Random(feedback.draw).sample(rows, len(rows))
    return tuple(mixed[at].id for at in reversed(stratified(mixed, feedback.brief.axis.name)))


def random_examples(brief: Brief, draw: int) -> tuple[str, ...]:
    """Draws from each label in turn, so that the examples favour none, and shuffles them."""
    chance, by_label = random.Random(draw), dict[str, list[Row]]()
    rows = _affordable(brief)
    for row in chance.sample(rows, len(rows)):
        by_label.setdefault(shown(row.labels[brief.axis.name]), []).append(row)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_label.values())))
    chosen = [row.id for row in in_turn][: brief.examples]
    return tuple(chance.sample(chosen, len(chosen)))


def _first(feedback: Feedback) -> Proposal:
    """Adds random examples, in a run that an earlier version began."""
    examples = random_examples(feedback.brief, feedback.draw)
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
