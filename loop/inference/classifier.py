"""A classifier is one immutable value: a model, its request, its prompt and its decision rule.

`loop.inference.sources` makes one from what a user names, and a `Session` gets its predictions.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from loop.errors import LoopError
from loop.inference.template import Prediction, RequestTemplate
from loop.metrics.counts import Value
from loop.models.calls import Progress
from loop.models.messages import Request
from loop.models.model import LanguageModel, Model
from loop.runlog.classifier import ClassifierSpec, short_name
from loop.runlog.comparisons import Variant
from loop.runlog.probabilities import as_logged, calibrated, likeliest
from loop.runlog.prompts import with_examples_as_text
from loop.runlog.records import Calibration, Item, Row
from loop.runlog.setup import ClassifierSetup, Swap
from loop.task.classifier_setup import row_text

FLIPPED = "flipped"
ABSTAINED = "abstained"
# A reply that is cut off is asked for again with this many times the output limit.
MORE_ROOM = 4


def mirrored(item: Item, swap: Swap) -> Item:
    """Returns a pair with its two texts in each other's place."""
    fields = dict(item.fields)
    first, second = swap.columns
    fields[first], fields[second] = fields[second], fields[first]
    return Item(row_text(fields), tuple(fields.items()))


def combined(own: Prediction, other: Prediction, template: RequestTemplate) -> Prediction:
    """Makes one prediction of a pairwise judge's two orders. The mean of their probabilities
    decides, and without any only an answer of both stands.
    """
    assert template.setup.swap
    names = template.setup.swap.mirror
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
    """This is a classifier that can be asked. Its `spec` is the same thing as plain data."""

    model: Model
    template: RequestTemplate
    prompt: str
    source: str = ""
    """This tells a reader where it came from."""
    is_candidate: bool = False
    """An edit that the model answers badly is a result. Any other such prompt is a mistake."""
    examples: Sequence[Row] = ()
    calibration: Calibration | None = None
    sample: int = 0
    """Its calls are cached apart from those of the same classifier under another number."""
    reply_tokens: float | None = None
    """Its log says that a reply takes this many tokens."""

    @classmethod
    def of(cls, setup: ClassifierSetup, model: Model, prompt: str, source: str = "") -> "Predictor":
        """Makes a classifier that has no examples and no decision rule."""
        return cls(model, RequestTemplate(setup), prompt, source)

    @classmethod
    def from_spec(cls, spec: ClassifierSpec, model: Model, source: str = "") -> "Predictor":
        """Puts a classifier on a model. On any but its own, it loses what belongs to that one."""
        setup, rule = spec.without_rows(), spec.calibration
        is_renamed = spec.fingerprint == model.fingerprint
        if short_name(spec.model) != short_name(model.name) and not is_renamed:
            rule = None  # It corrects one model's bias, and would only add to another's.
            if not model.name.startswith("openai:"):
                setup = setup.with_logprobs(False)
        plain = cls.of(setup, model, spec.prompt, source)
        return replace(plain, examples=spec.examples, calibration=rule)

    def on(self, model: Model) -> "Predictor":
        return self.from_spec(self.spec, model, self.source)

    @cached_property
    def spec(self) -> ClassifierSpec:
        return ClassifierSpec(
            **dict(self.template.setup.without_rows()),
            model=self.model.name,
            fingerprint=self.model.fingerprint,
            prompt=self.prompt,
            examples=list(self.examples),
            calibration=self.calibration,
        )

    @cached_property
    def calls_key(self) -> tuple[str, str, int]:
        """Returns a key that is equal for classifiers that make the same calls."""
        return self.spec.model_copy(update={"calibration": None}).digest, self.prompt, self.sample

    @property
    def record(self) -> Variant:
        model = self.model
        about_model = {"cache_name": model.cache_name, "model_note": model.note}
        return Variant.of(self.spec, self.source, price=model.price, **about_model)

    @property
    def prompt_as_sent(self) -> str | None:
        """Returns the instructions and examples as one text, unless the examples go as turns."""
        has_turns = isinstance(self.model, LanguageModel) and self.examples
        if has_turns and self.template.shows_as_turns(self.prompt, self.examples):
            return None
        return with_examples_as_text(self.template.setup, self.prompt, self.examples)

    def request(self, item: Item) -> Request:
        request = self.template.request(self.prompt, item, self.examples)
        if self.calibration or self.sample:
            logprobs = request.logprobs or self.calibration is not None
            return replace(request, logprobs=logprobs, sample=self.sample)
        return request

    def own_item(self, item: Item) -> Item:
        """Returns a row under the names by which this classifier's request knows its texts."""
        columns, fields = self.template.setup.text_columns, dict(item.fields)
        if not columns or columns == [*fields]:
            return item
        if len(columns) == 1 and len(fields) <= 1:
            fields = {columns[0]: item.text}
        if missing := [name for name in columns if name not in fields]:
            raise LoopError(f"{self.source} reads the column {missing[0]!r}, which the rows lack")
        fields = {name: fields[name] for name in columns}
        return Item(row_text(fields), tuple(fields.items()))

    def asked_about(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields an item for each call. Under `[swap]`, that is each row and then its mirror."""
        for item in map(self.own_item, items):
            yield item
            if swap := self.template.setup.swap:
                yield mirrored(item, swap)

    def decided(self, predictions: list[Prediction]) -> list[Prediction]:
        """Applies the calibration to the model's own predictions. Every row keeps an answer."""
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
        return [
            replace(
                each,
                label=answer,
                labels=each.labels | {axis.name: answer},
                probabilities={**each.probabilities, **({axis.name: chances} if chances else {})},
            )
            for each, answer, chances in zip(predictions, answers, after, strict=True)
        ]

    def shipped(self, prediction: Prediction) -> Prediction:
        """Withholds an answer that is too unsure to give. A score counts every row, and
        skips this.
        """
        axis, least = self.template.primary, self.calibration and self.calibration.min_confidence
        if not least or prediction.label is None or (prediction.confidence(axis) or 0) >= least:
            return prediction
        labels = prediction.labels | {axis: None}
        return replace(
            prediction, label=None, labels=labels, withheld=prediction.label, cause=ABSTAINED
        )


class Classifier(Protocol):
    """Each kind of model has one of these, which turns rows into that model's own predictions."""

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        """Returns one for every item. A call that failed is an error, and never a prediction."""

    def afresh(self) -> AbstractContextManager[None]:
        """Returns a context in which no stored answer is used, and none is stored."""
