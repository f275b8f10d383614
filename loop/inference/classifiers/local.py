"""Classifies from the prompt alone, by the cues that it gives each label."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from loop.events import Callbacks
from loop.inference.prediction import Prediction
from loop.inference.predictor import Predictor
from loop.metrics.counts import Value
from loop.models.calls import Progress
from loop.models.local.cues import read_cues
from loop.models.local.embedders import Embedder, unit
from loop.models.local.mentions import Mentions
from loop.runlog.items import Item

_ROWS_AT_ONCE = 256

_Chooser = Callable[[Sequence[str]], Sequence[Value]]


class LocalClassifier:
    def __init__(self, embedder: Embedder, callbacks: Callbacks) -> None:
        self._embedder = embedder
        self._callbacks = callbacks

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        axes, choosers = predictor.template.axes, {}
        for name, by_label in read_cues(predictor.prompt, axes).items():
            make = self._all_mentioned if axes[name].takes_several else self._nearest
            choosers[name] = make({label: found.cues for label, found in by_label.items()})
        answers = []
        for start in range(0, len(items), _ROWS_AT_ONCE):
            self._callbacks.check()
            texts = [item.text for item in items[start : start + _ROWS_AT_ONCE]]
            by_row = zip(*(choose(texts) for choose in choosers.values()), strict=True)
            answers += [Prediction(dict(zip(choosers, row, strict=True))) for row in by_row]
            progress(len(texts))
        return answers

    def afresh(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _nearest(self, cues: Mapping[str, list[str]]) -> _Chooser:
        """The label whose cues lie nearest on average."""
        embed, labels = self._embedder.embed, list(cues)
        centres = unit(np.array([embed(own).sum(axis=0) for own in cues.values()]))
        # Rounding lets true ties go to the first label, whatever order the sums were made in.
        return lambda texts: [
            labels[at] for at in (embed(texts) @ centres.T).round(5).argmax(axis=1)
        ]

    def _all_mentioned(self, cues: Mapping[str, list[str]]) -> _Chooser:
        """Every label of which some cue is mentioned."""
        every = [cue for own in cues.values() for cue in own]
        starts = np.cumsum([0, *map(len, cues.values())])[:-1]
        labels = np.array(list(cues))

        def choose(texts: Sequence[str]) -> list[Value]:
            by_label = np.logical_or.reduceat(
                Mentions(self._embedder, texts).of(every), starts, axis=1
            )
            return [labels[row].tolist() for row in by_label]

        return choose
