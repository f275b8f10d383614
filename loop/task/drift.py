"""Whether C's texts are unlike A's and B's. It reads no label, and decides nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import log, sqrt
from statistics import fmean

import numpy as np

from loop.runlog.records import Row, Split
from loop.words import words

# How often a text of C must look more like C than a text of A or B does. Alike sets give a half.
UNLIKE = 0.85
# And by this many standard errors, so that a small C draws no warning by chance.
_STANDARD_ERRORS = 4
_MOST_ROWS = 500
_MOST_CHARS = 2000
_FOLDS = 5

_Vocabularies = Sequence[frozenset[str]]


def drift_notice(rows: Mapping[Split, Sequence[Row]]) -> str | None:
    tuned, held_out = [*rows["A"][:_MOST_ROWS], *rows["B"][:_MOST_ROWS]], rows["C"][:_MOST_ROWS]
    told_apart = separability(tuned, held_out)
    standard_error = sqrt((1 / len(tuned) + 1 / len(held_out)) / 12)
    if told_apart < max(UNLIKE, 0.5 + _STANDARD_ERRORS * standard_error):
        return None
    return (
        f"C's texts are unlike A's and B's: their words alone tell them apart {told_apart:.0%} of "
        "the time. A gain on B may not carry to C; add rows like C's to the train file"
    )


def separability(ours: Sequence[Row], theirs: Sequence[Row]) -> float:
    """The cross-validated area under the ROC curve of naive Bayes, telling theirs from ours."""
    sides = [_by_fold(ours), _by_fold(theirs)]
    wins = pairs = 0.0
    for fold in range(_FOLDS):
        own, other = (
            [text for at, texts in enumerate(side) if at != fold for text in texts]
            for side in sides
        )
        weights = _log_odds(own, other)
        low, high = (np.array([_leaning(text, weights) for text in side[fold]]) for side in sides)
        wins += (np.sign(high[:, None] - low).sum() + high.size * low.size) / 2
        pairs += high.size * low.size
    return wins / pairs if pairs else 0.5


def _by_fold(rows: Sequence[Row]) -> list[list[frozenset[str]]]:
    """A group stays in one fold, or its own habits would pass for those of its split."""
    folds: list[list[frozenset[str]]] = [[] for _ in range(_FOLDS)]
    places: dict[str, int] = {}
    for row in rows:
        place = places.setdefault(row.group or row.text, len(places))
        folds[place % _FOLDS].append(frozenset(words(row.text[:_MOST_CHARS])))
    return folds


def _log_odds(ours: _Vocabularies, theirs: _Vocabularies) -> dict[str, float]:
    """Each side's rate of a word is drawn toward the two sides' common rate."""
    own, other = (Counter(word for text in side for word in text) for side in (ours, theirs))
    weights = {}
    for word, count in (own + other).items():
        prior = count / (len(ours) + len(theirs))
        rates = [
            (counts[word] + prior * len(side)) / (2 * len(side) or 1)
            for counts, side in ((own, ours), (other, theirs))
        ]
        weights[word] = log(rates[1] / rates[0]) if all(rates) else 0
    return weights


def _leaning(text: frozenset[str], weights: Mapping[str, float]) -> float:
    return round(fmean([weights[word] for word in text if word in weights] or [0]), 9)
