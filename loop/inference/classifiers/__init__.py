"""How each kind of model turns rows into predictions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from loop.inference.prediction import Prediction
from loop.inference.predictor import Predictor
from loop.models.calls import Progress
from loop.runlog.items import Item


class Classifier(Protocol):
    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        """One for every item. A call that failed is an error, never a prediction."""

    def afresh(self) -> AbstractContextManager[None]:
        """Meanwhile no stored answer is used, and none is stored."""
