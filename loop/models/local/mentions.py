"""Whether a text mentions a cue. This decides the labels of a multi-label axis."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loop.models.local.embedders import FUNCTION_WORDS, Embedder, stem
from loop.words import words

# A cue this near to a whole text says the same thing in other words.
NEAR = 0.65


class Mentions:
    def __init__(self, embedder: Embedder, texts: Sequence[str]) -> None:
        self._embed = embedder.embed
        self._points = self._embed(texts)
        self._holders: dict[str, set[int]] = defaultdict(set)
        for at, text in enumerate(texts):
            for word in words(text):
                self._holders[stem(word)].add(at)

    def of(self, cues: Sequence[str]) -> NDArray[np.bool_]:
        """A row for each text, a column for each cue: it holds the cue's words, or lies near it."""
        found = (self._points @ self._embed(cues).T).round(5) >= NEAR
        for column, cue in enumerate(cues):
            if needed := [word for word in words(cue) if word not in FUNCTION_WORDS] or words(cue):
                holders = set.intersection(*(self._holders[stem(word)] for word in needed))
                found[list(holders), column] = True
        return found
