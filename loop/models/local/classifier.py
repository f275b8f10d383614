"""Classifies from the prompt alone: a text gets the label whose cues lie nearest on average."""

from collections.abc import Sequence

import numpy as np

from loop.models.client import Progress, no_progress
from loop.models.local.cues import read_cues
from loop.models.local.embedders import Embedder, unit
from loop.runlog.records import Labels

_ROWS_AT_ONCE = 256


class LocalClassifier:
    def __init__(self, embedder: Embedder, labels: Labels) -> None:
        self._embedder = embedder
        self._labels = labels

    def classify(
        self, prompt: str, texts: Sequence[str], progress: Progress = no_progress
    ) -> list[dict[str, str | None]]:
        embed = self._embedder.embed
        prototypes = {
            axis: unit(np.array([embed(label.cues).sum(axis=0) for label in by_label.values()]))
            for axis, by_label in read_cues(prompt, self._labels).items()
        }
        answers: list[dict[str, str | None]] = []
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            vectors = embed(texts[start : start + _ROWS_AT_ONCE])
            # Rounding lets true ties go to the first label, whatever order the sums were made in.
            columns = [
                [self._labels[axis][at] for at in (vectors @ centres.T).round(5).argmax(axis=1)]
                for axis, centres in prototypes.items()
            ]
            answers += [
                dict(zip(prototypes, row, strict=True)) for row in zip(*columns, strict=True)
            ]
            progress(len(vectors))
        return answers
