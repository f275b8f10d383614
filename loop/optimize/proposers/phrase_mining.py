"""Chooses the phrases that move misread texts toward their true label, at least harm to others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from loop.models.local.embedders import Embedder, Vectors, unit
from loop.optimize.proposers.phrase_finding import phrases_in
from loop.runlog.records import Failure

SHORTLIST_PER_FAILURE = 4
PHRASES_PER_LABEL = 3
# Turns cosines into log-odds.
SHARPNESS = 12.0
# The least drop in log loss that is worth a phrase's characters.
LEAST_GAIN = 0.3
CUE_WEIGHT = 0.3
# A shortlisted phrase is like its row, like its label, and unlike the label given instead.
OWN_PULL = 2.0
RIVAL_PUSH = 1.2


@dataclass(frozen=True)
class Mined:
    phrases: dict[str, list[str]]
    tried: int
    fixed: int
    """How many of the failures come out right with the phrases added."""


def mine_phrases(
    embedder: Embedder, cues: Mapping[str, list[str]], failures: Sequence[Failure], room: int
) -> Mined:
    labels = list(cues)
    texts = [failure.text_snippet or "" for failure in failures]
    truth = [labels.index(str(failure.true_label)) for failure in failures]
    fit = _Fit(embedder, list(cues.values()), texts, truth)
    shortlists: dict[int, list[str]] = {}
    for text, label in zip(texts, truth, strict=True):
        shortlists.setdefault(label, []).extend(fit.shortlist(text, label))
    taken = {cue for known in cues.values() for cue in known}
    chosen: dict[str, list[str]] = {}
    for _ in range(PHRASES_PER_LABEL):
        for label, shortlist in shortlists.items():
            name = labels[label]
            overhead = 2 if name in chosen else len(name) + 40
            options = [p for p in shortlist if p not in taken and len(p) + overhead <= room]
            if options and (phrase := fit.add_best(label, options)):
                chosen.setdefault(name, []).append(phrase)
                taken.add(phrase)
                room -= len(phrase) + overhead
    tried = len({phrase for shortlist in shortlists.values() for phrase in shortlist})
    return Mined(chosen, tried, fit.right(len(failures)))


class _Fit:
    """The classifier's log loss on the failures, as phrases are added.

    The proposer never sees the rows that were right. The prompt's own cues stand in for them.
    """

    def __init__(
        self, embedder: Embedder, cues: list[list[str]], texts: list[str], truth: list[int]
    ) -> None:
        self._embed = embedder.embed
        by_label = [self._embed(known) for known in cues]
        self._sums = np.array([vectors.sum(axis=0) for vectors in by_label])
        self._points = np.concatenate([self._embed(texts), *by_label])
        self._truth = np.array(truth + [at for at, known in enumerate(cues) for _ in known])
        self._weights = np.where(np.arange(len(self._truth)) < len(texts), 1, CUE_WEIGHT)
        self._odds = self._odds_of(self._sums)

    def shortlist(self, text: str, label: int) -> list[str]:
        """Ranks phrases by their words' vectors, since embedding every phrase is slow."""
        phrases = phrases_in(text)
        if not phrases:
            return []
        vocabulary = list(dict.fromkeys(word for parts in phrases.values() for word in parts))
        vectors = dict(zip(vocabulary, self._embed(vocabulary), strict=True))
        rough = unit(np.array([sum(vectors[word] for word in parts) for parts in phrases.values()]))
        point, centres = self._embed([text])[0], unit(self._sums)
        rival = centres[(centres @ point).argmax()]
        merit = (rough @ (point + OWN_PULL * centres[label] - RIVAL_PUSH * rival)).round(5)
        names = list(phrases)
        return [names[at] for at in np.argsort(-merit, kind="stable")[:SHORTLIST_PER_FAILURE]]

    def add_best(self, label: int, phrases: list[str]) -> str | None:
        sums = self._sums[label] + self._embed(phrases)
        now, odds = self._odds[:, [label]], self._odds_of(sums)
        total = self._odds.sum(axis=1, keepdims=True)
        own = (self._truth == label)[:, None]
        gains = self._weights @ (own * np.log(odds / now) - np.log((total - now + odds) / total))
        best = int(gains.round(4).argmax())
        if gains[best] < LEAST_GAIN:
            return None
        self._sums[label], self._odds[:, label] = sums[best], odds[:, best]
        return phrases[best]

    def right(self, count: int) -> int:
        return int((self._odds[:count].argmax(axis=1) == self._truth[:count]).sum())

    def _odds_of(self, sums: Vectors) -> np.ndarray:
        return np.exp(SHARPNESS * (self._points @ unit(sums).T).astype(np.float64))
