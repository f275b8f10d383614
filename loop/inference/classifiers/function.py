"""Classifies with the user's own function, and keeps its answers in the reply cache."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

from loop.axes.reply_parser import json_objects
from loop.errors import LoopError
from loop.inference.prediction import Prediction
from loop.inference.predictor import Predictor
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models.cache import PaidCall, ReplyCache
from loop.models.calls import Progress
from loop.models.function import PREFIX
from loop.models.messages import Reply
from loop.models.user_code import UserCode
from loop.runlog.items import Item
from loop.runlog.records import Usage


@dataclass(frozen=True)
class AnswerStore:
    """A function's answers, under a name that stands for its code."""

    cache: ReplyCache
    name: str
    owner: str = ""
    """The job whose end discards them."""

    def key(self, *call: object) -> str:
        return hashlib.sha256(json.dumps([PREFIX, self.name, *call]).encode()).hexdigest()

    def get(self, key: str) -> Prediction | None:
        reply = self.cache.get(key, self.owner)
        return Prediction(**json.loads(reply.text)) if reply else None

    def put(self, key: str, prediction: Prediction) -> None:
        reply = Reply(json.dumps(vars(prediction)), "complete", Usage())
        self.cache.put([PaidCall(key, self.owner, reply)])


class FunctionClassifier:
    def __init__(self, code: UserCode, store: AnswerStore | None) -> None:
        self._code = code
        self._store = store

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        settings = predictor.template.setup.model_dump_json(
            include={"axes": True, "reply": {"format"}}
        )
        reading = hashlib.sha256(settings.encode()).hexdigest()
        predictions = []
        for prediction in self._code.map(lambda item: self._one(predictor, item, reading), items):
            predictions.append(prediction)
            progress(1)
        return predictions

    def _one(self, predictor: Predictor, item: Item, reading: str) -> Prediction:
        template, store = predictor.template, self._store
        system, user = template.messages(predictor.prompt, item)
        call = (user, item.text) if template.setup.prompt_is_message else (system, user)
        if store is None:
            return _read(self._code.call(*call), template, item)
        key = store.key(reading, *call)
        if (prediction := store.get(key)) is None:
            prediction = _read(self._code.call(*call), template, item)
            store.put(key, prediction)
        return prediction


def _read(given: Any, template: RequestTemplate, item: Item) -> Prediction:
    primary = template.primary
    if hasattr(given, "tolist"):  # A NumPy scalar or array.
        given = given.tolist()
    if given is None:
        return template.prediction({primary: None}, "refused")
    if isinstance(given, Mapping):
        return template.prediction({primary: None} | _from_object(given, template))
    if isinstance(given, str):
        return template.prediction(_from_text(given, template, item))
    axis = template.axes[primary]
    if isinstance(given, Number) or (axis.takes_several and isinstance(given, list | tuple | set)):
        return template.prediction({primary: axis.read(given)})
    raise LoopError(
        f"the classifier function returned a {type(given).__name__}; "
        "return a label, {axis: label} or None"
    )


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
    """An axis that the function never speaks of is not measured, so it is left out."""
    parser, primary = template.parser, template.primary
    if (label := parser.primary.read(given)) is not None:
        return {primary: label}
    labels = parser.parse(given, row=item.text)
    if template.setup.reply.format == "text":
        return labels
    spoken = {axis for each in json_objects(given) for axis in parser.from_object(each)}
    return {axis: label for axis, label in labels.items() if axis == primary or axis in spoken}
