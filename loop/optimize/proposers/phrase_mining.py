"""Chooses the phrases that move misread texts toward their true label, at least harm to others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from loop.models.local.embedders import FUNCTION_WORDS, Embedder, Vectors, unit
from loop.runlog.prompt_text import SHORTEST_COPY, WORD, text_key
from loop.runlog.records import Failure

LONGEST_PHRASE = SHORTEST_COPY - 1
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

_CLAUSE_END = re.compile(r"[,;:!?()\[\]{}\"“”<>\n。，；：！？、]|\.(?:\s|$)|\s[-–—]+\s")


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
    truth = [labels.index(failure.true_label or "") for failure in failures]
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
        phrases = _phrases(text)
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


def _phrases(text: str) -> dict[str, list[str]]:
    """Phrase -> its content words. None crosses a clause, or holds a number or a name."""
    names = _names(text)
    phrases = {}
    for clause in _CLAUSE_END.split(text_key(text)):
        found = list(WORD.finditer(clause))
        for start in range(len(found)):
            for end in range(start + 1, min(len(found), start + LONGEST_PHRASE) + 1):
                parts = [match[0] for match in found[start:end]]
                phrase = clause[found[start].start() : found[end - 1].end()]
                loose_end = parts[0] in FUNCTION_WORDS or parts[-1] in FUNCTION_WORDS
                particular = re.search(r"\d", phrase) or not names.isdisjoint(parts)
                if not loose_end and not particular and len(phrase) <= 60:
                    phrases[phrase] = [word for word in parts if word not in FUNCTION_WORDS]
    return phrases


def _names(text: str) -> set[str]:
    """Capitalized words after the first, unless the text is a headline full of them."""
    later = WORD.findall(text)[1:]
    capitalized = [word for word in later if word[0].isupper() and word[1:].islower()]
    if len(capitalized) > len(later) / 2:
        return set()
    return set(map(text_key, capitalized)) - FUNCTION_WORDS
