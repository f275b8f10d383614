"""This module classifies with an embedding model, by the cues that the prompt gives each label."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.template import Prediction
from loop.metrics.counts import Value
from loop.models.calls import Progress
from loop.models.embedders import SHARPNESS, Embedder, Mentions, read_cues, unit
from loop.runlog.prompts import with_examples_as_text
from loop.runlog.records import Item

_ROWS_AT_ONCE = 256

# For each text, its answer and the labels' probabilities, if there are any.
_Chooser = Callable[[Sequence[str]], Sequence[tuple[Value, dict[str, float]]]]


class LocalClassifier:
    def __init__(self, embedder: Embedder, callbacks: Callbacks) -> None:
        self._embedder = embedder
        self._callbacks = callbacks

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        axes, choosers = predictor.template.axes, {}
        prompt = with_examples_as_text(
            predictor.template.setup, predictor.prompt, predictor.examples
        )
        for name, by_label in read_cues(prompt, axes).items():
            make = self._all_mentioned if axes[name].takes_several else self._nearest
            choosers[name] = make({label: found.cues for label, found in by_label.items()})
        answers = []
        for start in range(0, len(items), _ROWS_AT_ONCE):
            self._callbacks.check()
            texts = [item.text for item in items[start : start + _ROWS_AT_ONCE]]
            by_row = zip(*(choose(texts) for choose in choosers.values()), strict=True)
            answers += [_prediction(dict(zip(choosers, row, strict=True))) for row in by_row]
            progress(len(texts))
        return answers

    def afresh(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _nearest(self, cues: Mapping[str, list[str]]) -> _Chooser:
        """Chooses the label whose cues lie nearest on average."""
        embed, labels = self._embedder.embed, list(cues)
        centres = unit(np.array([embed(own).sum(axis=0) for own in cues.values()]))

        def choose(texts: Sequence[str]) -> list[tuple[Value, dict[str, float]]]:
            # Rounding lets true ties go to the first label, whatever order the sums were made in.
            nearness = (embed(texts) @ centres.T).round(5).astype(np.float64)
            odds = np.exp(SHARPNESS * nearness)
            chances = (odds / odds.sum(axis=1, keepdims=True)).tolist()
            return [
                (labels[at], dict(zip(labels, row, strict=True)))
                for at, row in zip(nearness.argmax(axis=1), chances, strict=True)
            ]

        return choose

    def _all_mentioned(self, cues: Mapping[str, list[str]]) -> _Chooser:
        """Chooses every label of which some cue is mentioned."""
        every = [cue for own in cues.values() for cue in own]
        starts = np.cumsum([0, *map(len, cues.values())])[:-1]
        labels = np.array(list(cues))

        def choose(texts: Sequence[str]) -> list[tuple[Value, dict[str, float]]]:
            by_label = np.logical_or.reduceat(
                Mentions(self._embedder, texts).of(every), starts, axis=1
            )
            return [(labels[row].tolist(), {}) for row in by_label]

        return choose


def _prediction(by_axis: dict[str, tuple[Value, dict[str, float]]]) -> Prediction:
    """Makes one prediction of each axis's answer. The primary axis is first."""
    labels: dict[str, Value | None] = {axis: answer for axis, (answer, _) in by_axis.items()}
    probabilities = {axis: chances for axis, (_, chances) in by_axis.items() if chances}
    return Prediction(next(iter(labels.values())), probabilities, labels)
