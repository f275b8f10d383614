"""This module classifies with the user's own function, and keeps its answers in the reply cache."""

import hashlib
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Number, Real
from typing import Any

from loop.axes.reply_parser import json_objects
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.model_changes import MOST_CALLS, drifted
from loop.inference.template import Prediction, RequestTemplate
from loop.metrics.counts import Value
from loop.models.cache import PaidCall, ReplyCache
from loop.models.calls import Progress
from loop.models.function import PREFIX, UserCode
from loop.models.messages import Reply
from loop.runlog.probabilities import likeliest
from loop.runlog.records import Item
from loop.runlog.setup import Usage


@dataclass(frozen=True)
class AnswerStore:
    """This keeps a function's answers, under a name that stands for its code."""

    cache: ReplyCache
    name: str
    owner: str = ""
    """The answers are discarded when this job ends."""

    def key(self, *call: object) -> str:
        return hashlib.sha256(json.dumps([PREFIX, self.name, *call]).encode()).hexdigest()

    def get(self, key: str) -> tuple[Prediction, int] | None:
        """Returns a stored answer, with its place among all the calls in the cache."""
        cached = self.cache.get(key, self.owner, self.key())
        if cached is None:
            return None
        stored = Prediction(**json.loads(cached.reply.text))
        return replace(stored, label=next(iter(stored.labels.values()))), cached.number

    def retire(self) -> None:
        self.cache.retire(self.key())

    def put(self, key: str, prediction: Prediction) -> None:
        kept = {name: value for name, value in vars(prediction).items() if value}
        reply = Reply(json.dumps(kept), "complete", Usage())
        self.cache.put([PaidCall(key, self.owner, reply)])


class FunctionClassifier:
    def __init__(self, code: UserCode, store: AnswerStore | None, callbacks: Callbacks) -> None:
        self.store = store
        self.reused = 0
        self._code = code
        self._callbacks = callbacks
        self._opened_at = store.cache.last_call() if store else 0
        self.is_checked = False

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        keys, known = self._stored(predictor, items)
        if known:
            progress(len(known))

        def answer(item: Item) -> Prediction:
            prediction = self._call(predictor, item)
            if self.store:
                self.store.put(keys[item], prediction)
            return prediction

        rest = [item for item in items if item not in known]
        for item, prediction in zip(rest, self._code.map(answer, rest), strict=True):
            known[item] = prediction
            progress(1)
        return [known[item] for item in items]

    @contextmanager
    def afresh(self) -> Iterator[None]:
        store, self.store = self.store, None
        try:
            yield
        finally:
            self.store = store

    def _stored(
        self, predictor: Predictor, items: Sequence[Item]
    ) -> tuple[dict[Item, str], dict[Item, Prediction]]:
        """Returns each item's key, and the stored answers that the function would still give."""
        if (store := self.store) is None:
            return {}, {}
        setup = predictor.template.setup
        settings = setup.model_dump_json(include={"axes": True, "reply": {"format"}})
        reading = hashlib.sha256(settings.encode()).hexdigest()
        keys = {item: store.key(reading, *_arguments(predictor, item)) for item in items}
        found = {item: stored for item, key in keys.items() if (stored := store.get(key))}
        known = {item: prediction for item, (prediction, _) in found.items()}
        earlier = [item for item, (_, number) in found.items() if number <= self._opened_at]
        if earlier and not self.is_checked:
            self.is_checked = True
            sample = random.Random(0).sample(earlier, min(len(earlier), MOST_CALLS))
            evidence = drifted(
                [(item, known[item].labels) for item in sample],
                lambda rows: [self._call(predictor, item).labels for item in rows],
            )
            if evidence:
                store.retire()
                self._callbacks.notice(
                    f"{predictor.model.name} has changed since its answers were cached "
                    f"({evidence}), so they are asked for again"
                )
                return keys, {}
        self.reused += len(earlier)
        return keys, known

    def _call(self, predictor: Predictor, item: Item) -> Prediction:
        return _read(self._code.call(*_arguments(predictor, item)), predictor.template, item)


def _arguments(predictor: Predictor, item: Item) -> tuple[str, str]:
    system, user = predictor.template.messages(predictor.prompt, item, predictor.examples)
    return (user, item.text) if predictor.template.setup.prompt_is_message else (system, user)


def _read(given: Any, template: RequestTemplate, item: Item) -> Prediction:
    primary = template.primary
    if isinstance(given, Prediction):
        return _from_prediction(given, template, item)
    if hasattr(given, "tolist"):  # A NumPy scalar or array.
        given = given.tolist()
    if given is None:
        return template.prediction({primary: None}, "refused")
    if isinstance(given, Mapping):
        return template.prediction({primary: None} | _from_object(given, template))
    if isinstance(given, str):
        prediction = template.prediction(_from_text(given, template, item))
        return prediction if given == prediction.label else replace(prediction, reply=given)
    axis = template.axes[primary]
    if isinstance(given, Number) or (axis.takes_several and isinstance(given, list | tuple | set)):
        return template.prediction({primary: axis.read(given)})
    raise LoopError(
        f"the classifier function returned a {type(given).__name__}; "
        "return a label, {axis: label}, a loop.Prediction or None"
    )


def _from_prediction(given: Prediction, template: RequestTemplate, item: Item) -> Prediction:
    by_axis = dict(given.probabilities)
    if by_axis and not all(isinstance(chances, Mapping) for chances in by_axis.values()):
        by_axis = {template.primary: given.probabilities}
    probabilities = {name: _chances(own, name, template) for name, own in by_axis.items()}
    labels: dict[str, Value | None] = {template.primary: None}
    for name, chances in probabilities.items():
        labels[name] = likeliest(chances, several=template.axes[name].takes_several)
    labels |= _from_object(given.labels, template)
    if given.label is not None:
        labels[template.primary] = _read(given.label, template, item).label
    reply = given.reply if isinstance(given.reply, str) else None
    prediction = template.prediction(labels)
    return replace(prediction, probabilities={} if prediction.cause else probabilities, reply=reply)


def _chances(given: Mapping[Any, Any], name: str, template: RequestTemplate) -> dict[str, float]:
    """Returns a probability for every label of the axis. One that was left out has 0."""
    said = "the classifier function's probabilities"
    if (axis := template.axes.get(name)) is None:
        raise LoopError(f"{said} are for {name!r}, which is not an axis")
    chances = dict.fromkeys(axis.labels, 0.0)
    for key, value in given.items():
        if (label := axis.find_label(key)) is None:
            raise LoopError(f"{said} name {key!r}, which is not a label of {name}")
        if not isinstance(value, Real) or not 0 <= float(value) <= 1 + 1e-6:
            raise LoopError(f"{said} must lie between 0 and 1, and {label} has {value!r}")
        chances[label] = min(1.0, float(value))
    if axis.takes_several:
        return chances
    if not (total := sum(chances.values())):
        raise LoopError(f"{said} are all 0; return None for no answer")
    return {label: chance / total for label, chance in chances.items()}


def _from_object(given: Mapping[str, Any], template: RequestTemplate) -> dict[str, Value | None]:
    plain = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in given.items()}
    found = template.parser.from_object(plain)
    if given and not found:
        raise LoopError(
            f"the classifier function returned a {type(given).__name__} with the keys "
            f"{[*given][:5]}, and none is an axis ({', '.join(template.axes)})"
        )
    return found


def _from_text(given: str, template: RequestTemplate, item: Item) -> dict[str, Value | None]:
    """Reads a reply. An axis that the function never speaks of is left out, as not measured."""
    parser, primary = template.parser, template.primary
    if (label := parser.primary.read(given)) is not None:
        return {primary: label}
    labels = parser.parse(given, row=item.text)
    if template.setup.reply.format == "text":
        return labels
    spoken = {axis for each in json_objects(given) for axis in parser.from_object(each)}
    return {axis: label for axis, label in labels.items() if axis == primary or axis in spoken}
