"""What adding or removing a cue would do on A, worked out as the local classifier would read it."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Protocol

import numpy as np

from loop.metrics.counts import Floats, ratio
from loop.models.local.embedders import SHARPNESS, Embedder, Vectors, unit
from loop.models.local.mentions import Mentions

# A term far from what sets its label apart only happens to occur there, and would read as noise.
# So a label takes only its nearest terms: this many for each square root of its rows.
NEAREST_PER_ROOT = 5.0
LEAST_NEARNESS = 0.1
# In what sets a label apart, the weight of its cues against its rows.
CUES_WEIGHT = 0.5


class Fit(Protocol):
    """Gains are in rows of A, roughly: 1 is about one more row right."""

    def describing(self, label: str, terms: Sequence[str]) -> list[str]:
        """The terms that a reader would accept in this label's definition."""

    def doubtful(self, label: str, cues: Sequence[str]) -> list[str]:
        """The cues that say more of another label's rows than of this one's."""

    def gains(self, label: str, cues: Sequence[str], sign: int) -> Floats:
        """Of each cue alone, were it added (1) or removed (-1)."""

    def apply(self, label: str, cue: str, sign: int) -> None: ...


class NearestLabelFit:
    """The log loss of giving each row the label whose cues lie nearest on average."""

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
    """Each label's F1, where a row gets every label of which it mentions a cue."""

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
