"""A prompt on a model, with the request that carries it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from loop.errors import LoopError
from loop.inference.prediction import Prediction
from loop.inference.swap import mirrored
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models.messages import Request
from loop.models.model import Model
from loop.runlog.comparisons import Variant
from loop.runlog.items import Item
from loop.runlog.probabilities import as_logged, calibrated, confidence
from loop.runlog.records import Calibration, Row

ABSTAINED = "abstained"


@dataclass(frozen=True)
class Predictor:
    model: Model
    template: RequestTemplate
    prompt: str
    source: str = ""
    """Where the prompt came from, for a reader."""
    is_candidate: bool = False
    """An edit that the model answers badly is a result. Any other such prompt is a mistake."""
    examples: Sequence[Row] = ()
    calibration: Calibration | None = None
    abstains: bool = False
    """Below the calibration's confidence. A verdict scores every row, so it leaves this off."""

    def request(self, item: Item) -> Request:
        request = self.template.request(self.prompt, item, self.examples)
        return replace(request, logprobs=True) if self.calibration else request

    @property
    def wording(self) -> tuple[str, ...]:
        """Equal for predictors of one task that send the same requests."""
        return self.prompt, *(row.text for row in self.examples)

    def asked_about(self, items: Iterable[Item]) -> list[Item]:
        """Under `[swap]`, each item and then its mirror."""
        if (swap := self.template.setup.swap) is None:
            return list(items)
        return [each for item in items for each in (item, mirrored(item, swap))]

    def decided(self, predictions: list[Prediction]) -> list[Prediction]:
        """The model's own predictions, under the calibration."""
        if (rule := self.calibration) is None:
            return predictions
        axis = self.template.axes[self.template.primary]
        given = [each.probabilities.get(axis.name) for each in predictions]
        if any(each.label is not None for each in predictions) and not any(given):
            raise LoopError(
                f"{self.model.name} gives no probabilities, and this prompt was calibrated on them"
            )
        logged = [as_logged(chances, several=axis.takes_several) for chances in given]
        answers, after = calibrated(rule, axis, logged, [each.label for each in predictions])
        return [*map(self._with_answer, predictions, answers, after)]

    def _with_answer(
        self, prediction: Prediction, answer: Value | None, chances: dict[str, float] | None
    ) -> Prediction:
        axis, least = self.template.primary, self.calibration and self.calibration.min_confidence
        if chances is not None:
            prediction = replace(
                prediction, probabilities={**prediction.probabilities, axis: chances}
            )
        cause = prediction.cause
        if (
            self.abstains
            and least
            and answer is not None
            and (confidence(chances, answer) or 0) < least
        ):
            prediction = replace(prediction, withheld=answer)
            answer, cause = None, ABSTAINED
        return replace(
            prediction, label=answer, labels=prediction.labels | {axis: answer}, cause=cause
        )

    @property
    def record(self) -> Variant:
        return Variant(
            source=self.source,
            prompt=self.prompt,
            prompt_is_message=self.template.setup.prompt_is_message,
            request=self.template.setup.request,
            examples=list(self.examples),
            calibration=self.calibration,
            model=self.model.name,
            fingerprint=self.model.fingerprint,
            cache_name=self.model.cache_name,
            model_note=self.model.note,
            price=self.model.price,
        )
