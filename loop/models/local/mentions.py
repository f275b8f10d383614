"""Whether a text mentions a cue. This decides the labels of a multi-label axis."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loop.models.local.embedders import FUNCTION_WORDS, Embedder, stem
from loop.words import words

# A cue this near to a whole text says the same thing in other words.
NEAR = 0.65


def mentions(embedder: Embedder, texts: Sequence[str], cues: Sequence[str]) -> NDArray[np.bool_]:
    """A row for each text and a column for each cue: it holds the cue's words, or lies near it."""
    found = (embedder.embed(texts) @ embedder.embed(cues).T).round(5) >= NEAR
    holders: dict[str, set[int]] = defaultdict(set)
    for at, text in enumerate(texts):
        for word in words(text):
            holders[stem(word)].add(at)
    for column, cue in enumerate(cues):
        needed = [word for word in words(cue) if word not in FUNCTION_WORDS] or words(cue)
        if needed:
            found[list(set.intersection(*(holders[stem(word)] for word in needed))), column] = True
    return found
