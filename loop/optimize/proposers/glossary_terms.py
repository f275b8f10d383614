"""This module chooses the terms of one glossary edit.

It finds the words and short phrases of A that could describe a label, and works out what adding or
removing each would do on A, as the local classifier would read it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol

import numpy as np

from loop.metrics.counts import Floats, ratio
from loop.models.embedders import FUNCTION_WORDS, SHARPNESS, Embedder, Mentions, Vectors, stem, unit
from loop.text import WORD, is_unspaced, text_key, words

LONGEST_PHRASE_CHARS = 40
# A term of one row describes that row, not its label.
LEAST_ROWS = 2
# The label must hold this many times its fair share of a term's rows, or most of them.
LEAST_LIFT = 1.5
LEAST_SHARE = 0.6
MOST_TERMS = 100
_CHARS_READ = 2000
SHORT_TEXT_WORDS = 25

# A phrase of three words has one of these in its middle, as in "proof of identity".
_LINKS = frozenset({"and", "by", "for", "my", "of", "to"})
# A phrase that ends in one of these has been cut short.
_OPEN_ENDS = FUNCTION_WORDS | frozenset(
    """all can't didn't doesn't don't get hasn't haven't how isn't just last more most much new next
    no not other still very wasn't what when where why won't""".split()  # noqa: SIM905
)
# Amounts, times and fillers. They may go with a label's rows, but describe none.
_VAGUE_WORDS = frozenset(
    """one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty
    sixty hundred thousand percent several day days week weeks weekend month months year years
    today yesterday tomorrow monday tuesday wednesday thursday friday saturday sunday
    called group groups thing things way""".split()  # noqa: SIM905
)
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|[\w.+-]{0,64}@[\w.-]+|&\w+;")
_CLAUSE_END = re.compile(r"[,;:!?()\[\]{}\"“”<>\n。，；：！？、।॥،؛؟]|\.(?:\s|$)|\s[-–—]+\s")


# A term far from what sets its label apart only happens to occur there, and would read as noise.
# So a label takes only its nearest terms: this many for each square root of its rows.
NEAREST_PER_ROOT = 5.0
LEAST_NEARNESS = 0.1
# In what sets a label apart, the weight of its cues against its rows.
CUES_WEIGHT = 0.5


TERMS_PER_LABEL = 2
# The least gain that is worth a term's characters, or the loss of a cue.
LEAST_GAIN = 0.3
LEAST_GAIN_TO_REMOVE = 1.0
# What a label's first new term costs besides itself: a line, or at worst a section.
_LINE_CHARS = 40


def typical_terms(
    texts: Sequence[str], labels: Sequence[Sequence[str]]
) -> dict[str, dict[str, int]]:
    """Returns the terms that most mark each label, with the number of its rows that hold them."""
    everywhere: Counter[str] = Counter()
    by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for text, own in zip(texts, labels, strict=True):
        terms = _terms_in(text[:_CHARS_READ])
        everywhere.update(terms)
        for label in own:
            by_label[label].update(terms)
    sizes = Counter(label for own in labels for label in own)
    typical = {}
    for label, counts in by_label.items():
        least_share = min(LEAST_SHARE, LEAST_LIFT * sizes[label] / len(texts))
        shares = {term: n / everywhere[term] for term, n in counts.items() if n >= LEAST_ROWS}
        marking = [term for term, share in shares.items() if share >= least_share]
        marking.sort(key=lambda term: (-counts[term] * shares[term], term))
        typical[label] = {term: counts[term] for term in marking[:MOST_TERMS]}
    return typical


def _terms_in(text: str) -> set[str]:
    """Returns a text's terms. None crosses a clause, splits a word, or holds a number or a name."""
    unfit, terms = _unfit_words(text), set()
    for clause in _CLAUSE_END.split(text_key(_ADDRESS.sub(",", text))):
        found = list(WORD.finditer(clause))
        for start, first in enumerate(found):
            if first[0] in FUNCTION_WORDS or clause.endswith("-", 0, first.start()):
                continue
            linked = found[start + 1 : start + 2] and found[start + 1][0] in _LINKS
            for last in found[start : start + (3 if linked or is_unspaced(first[0]) else 2)]:
                term = clause[first.start() : last.end()]
                if last[0] in unfit or re.search(r"\d", term) or len(term) > LONGEST_PHRASE_CHARS:
                    break
                is_whole = not clause.startswith(("-", "$", "."), last.end())
                if (
                    is_whole
                    and (last is first or last[0] not in _OPEN_ENDS)
                    and len(term.encode()) > 2
                ):
                    terms.add(term)
    return terms


def _unfit_words(text: str) -> frozenset[str]:
    every = WORD.findall(text)
    # A long text has many sentences, whose first words a name cannot be told from.
    return _names(every[1:] if len(every) <= SHORT_TEXT_WORDS else every) | _VAGUE_WORDS


def _names(words: list[str]) -> frozenset[str]:
    """Returns the capitalized words, unless the text is a headline full of them."""
    capitalized = [word for word in words if word[0].isupper() and word[1:].islower()]
    if len(capitalized) > len(words) / 2:
        return frozenset()
    return frozenset(map(text_key, capitalized)) - FUNCTION_WORDS


class Fit(Protocol):
    """A fit predicts what a cue would do. A gain of 1 is about one more row of A right."""

    def describing(self, label: str, terms: Sequence[str]) -> list[str]:
        """Returns the terms that a reader would accept in this label's definition."""

    def doubtful(self, label: str, cues: Sequence[str]) -> list[str]:
        """Returns the cues that say more of another label's rows than of this one's."""

    def gains(self, label: str, cues: Sequence[str], sign: int) -> Floats:
        """Returns the gain of each cue alone, were it added (1) or removed (-1)."""

    def apply(self, label: str, cue: str, sign: int) -> None: ...


class NearestLabelFit:
    """This fits the log loss of giving each row the label whose cues lie nearest on average."""

    def __init__(
        self,
        embedder: Embedder,
        cues: Mapping[str, list[str]],
        texts: Sequence[str],
        truth: Sequence[Sequence[str]],
        weights: Floats,
    ) -> None:
        self._embed = embedder.embed
        self._places = {label: at for at, label in enumerate(cues)}
        self._truth = np.array([self._places[own[0]] for own in truth])
        self._weights = weights
        self._points = self._embed(texts)
        self._sizes = np.bincount(self._truth, minlength=len(cues))
        self._apart = np.zeros((len(cues), self._points.shape[1]), dtype=np.float32)
        for at in np.flatnonzero(self._sizes):
            self._apart[at] = self._points[self._truth == at].mean(axis=0)
        self._apart = unit(self._apart - self._apart[self._sizes > 0].mean(axis=0))
        self._by_dimension = np.ascontiguousarray(self._points.T)
        self._sums = np.array([self._embed(own).sum(axis=0) for own in cues.values()])
        centres = unit(self._sums)
        self._gist = unit(self._apart + CUES_WEIGHT * unit(centres - centres.mean(axis=0)))
        self._products = (self._sums @ self._by_dimension).astype(np.float64)
        self._odds = _odds(self._products, self._sums)
        self._total = self._odds.sum(axis=0)

    def describing(self, label: str, terms: Sequence[str]) -> list[str]:
        at = self._places[label]
        nearness = (self._embed(terms) @ self._gist[at]).round(3)
        nearest = np.argsort(-nearness, kind="stable")[
            : round(NEAREST_PER_ROOT * self._sizes[at] ** 0.5)
        ]
        return [terms[place] for place in nearest if nearness[place] >= LEAST_NEARNESS]

    def doubtful(self, label: str, cues: Sequence[str]) -> list[str]:
        at = self._places[label]
        if not (cues and self._sizes[at]):
            return []
        nearness = (self._embed(cues) @ self._apart.T).round(3)
        return list(compress(cues, nearness[:, at] < nearness.max(axis=1)))

    def gains(self, label: str, cues: Sequence[str], sign: int) -> Floats:
        at = self._places[label]
        now, (products, sums) = self._odds[at], self._with(at, cues, sign)
        odds, own = _odds(products, sums), self._truth == at
        total = np.maximum(self._total - now, 0) + odds
        gained = np.log(odds[:, own] / now[own]) @ self._weights[own]
        return np.asarray(gained - np.log(total / self._total) @ self._weights)

    def apply(self, label: str, cue: str, sign: int) -> None:
        at = self._places[label]
        products, sums = self._with(at, [cue], sign)
        odds = _odds(products, sums)[0]
        self._total += odds - self._odds[at]
        self._products[at], self._sums[at], self._odds[at] = products[0], sums[0], odds

    def _with(self, at: int, cues: Sequence[str], sign: int) -> tuple[Floats, Vectors]:
        vectors = sign * self._embed(cues)
        # Word features are nearly all zero, and leaving those out keeps many labels quick.
        used = vectors.any(axis=0)
        rows = self._by_dimension if used.all() else self._by_dimension[used]
        return self._products[at] + vectors[:, used] @ rows, self._sums[at] + vectors


def _odds(products: Floats, sums: Vectors) -> Floats:
    lengths = np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-3)
    return np.asarray(np.exp(SHARPNESS * np.clip(products / lengths, -1, 1)))


class MentionFit:
    """This fits each label's F1, where a row gets every label of which it mentions a cue."""

    def __init__(
        self,
        embedder: Embedder,
        cues: Mapping[str, list[str]],
        texts: Sequence[str],
        truth: Sequence[Sequence[str]],
        weights: Floats,
    ) -> None:
        self._mentions = Mentions(embedder, texts)
        self._weights = weights
        self._is_true = {label: np.array([label in own for own in truth]) for label in cues}
        self._mentioned = {label: self._mentions.of(own).sum(axis=1) for label, own in cues.items()}

    def describing(self, label: str, terms: Sequence[str]) -> list[str]:
        return list(terms)

    def doubtful(self, label: str, cues: Sequence[str]) -> list[str]:
        return list(cues)

    def gains(self, label: str, cues: Sequence[str], sign: int) -> Floats:
        now = self._mentioned[label][:, None]
        given = np.hstack([now, now + sign * self._mentions.of(cues)]) > 0
        true = self._weights * self._is_true[label]
        f1 = ratio(2 * true @ given, true.sum() + self._weights @ given)
        return np.asarray((f1[1:] - f1[0]) * true.sum())

    def apply(self, label: str, cue: str, sign: int) -> None:
        self._mentioned[label] += sign * self._mentions.of([cue])[:, 0]


@dataclass
class TermChanges:
    added: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, list[str]] = field(default_factory=dict)


def choose(
    fit: Fit,
    cues: Mapping[str, list[str]],
    removable: Mapping[str, list[str]],
    terms: Mapping[str, Sequence[str]],
    room: int,
) -> TermChanges:
    """Picks an edit from each label's candidate `terms`, in the order that the labels come in."""
    changes = TermChanges()
    options = {label: fit.describing(label, own) for label, own in terms.items() if own}
    for _ in range(TERMS_PER_LABEL):
        for label, own in options.items():
            known = {_stems(cue) for cue in (*cues[label], *changes.added.get(label, ()))}
            overhead = 2 if label in changes.added else len(label) + _LINE_CHARS
            fresh = [t for t in own if _stems(t) not in known and len(t) + overhead <= room]
            if term := _apply_best(fit, label, fresh, 1, LEAST_GAIN):
                changes.added.setdefault(label, []).append(term)
                room -= len(term) + overhead
    for label, own in removable.items():
        if cue := _apply_best(fit, label, fit.doubtful(label, own), -1, LEAST_GAIN_TO_REMOVE):
            changes.removed[label] = [cue]
    return changes


def _apply_best(fit: Fit, label: str, cues: Sequence[str], sign: int, least: float) -> str | None:
    if not cues:
        return None
    # Rounding keeps the choice the same on every processor.
    gains = fit.gains(label, cues, sign).round(2)
    if gains.max() < least:
        return None
    best = cues[int(gains.argmax())]
    fit.apply(label, best, sign)
    return best


def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, words(text)))
