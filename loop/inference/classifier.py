"""A pairwise judge, asked in both orders. The two answers make one prediction.

A prompt on a model, with the request that carries it.

How each kind of model turns rows into predictions.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from loop.errors import LoopError
from loop.inference.template import Prediction, RequestTemplate
from loop.metrics.counts import Value
from loop.models.calls import Progress
from loop.models.messages import Request
from loop.models.model import Model
from loop.runlog.comparisons import Variant
from loop.runlog.probabilities import as_logged, calibrated, confidence, likeliest
from loop.runlog.records import Calibration, Item, Row
from loop.runlog.setup import Swap
from loop.task.classifier_setup import row_text

FLIPPED = "flipped"


ABSTAINED = "abstained"


def mirrored(item: Item, swap: Swap) -> Item:
    fields = dict(item.fields)
    first, second = swap.columns
    fields[first], fields[second] = fields[second], fields[first]
    return Item(row_text(fields), tuple(fields.items()))


def combined(own: Prediction, other: Prediction, template: RequestTemplate) -> Prediction:
    """The mean of their probabilities decides. Without any, only an answer of both stands."""
    assert template.setup.swap
    names = dict(zip(template.setup.swap.labels, template.setup.swap.labels[::-1], strict=True))
    axis = template.primary
    back = names.get(other.label, other.label) if isinstance(other.label, str) else other.label
    answer: Value | None = own.label if own.label == back else None
    probabilities = {name: chances for name, chances in own.probabilities.items() if name != axis}
    if (these := own.probabilities.get(axis)) and (those := other.probabilities.get(axis)):
        mean = {x: (chance + those.get(names.get(x, x), 0)) / 2 for x, chance in these.items()}
        probabilities[axis], answer = mean, likeliest(mean, several=False)
    has_both = own.label is not None and back is not None
    return replace(
        own,
        label=answer,
        labels=own.labels | {axis: answer},
        probabilities=probabilities,
        cause=(own.cause or other.cause or FLIPPED) if answer is None else None,
        flip=(own.label, back) if has_both and own.label != back else None,
        reply=own.reply and f"{own.reply}\n\nWith the two texts swapped:\n{other.reply}",
        cost=None if own.cost is None or other.cost is None else own.cost + other.cost,
    )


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


class Classifier(Protocol):
    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        """One for every item. A call that failed is an error, never a prediction."""

    def afresh(self) -> AbstractContextManager[None]:
        """Meanwhile no stored answer is used, and none is stored."""
