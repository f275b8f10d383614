"""A prompt and texts in, a label per axis out, on any kind of model."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from loop.errors import LoopError
from loop.models.client import Client, Progress, no_progress
from loop.models.messages import Request
from loop.runlog.prompt_text import text_key
from loop.runlog.records import Labels

# Axis -> a label, or `None` for a refusal or an answer outside the label set.
Answer = dict[str, str | None]
UserFunction = Callable[[str, str], str | Mapping[str, str | None] | None]


class Classifier(Protocol):
    def classify(
        self, prompt: str, texts: Sequence[str], progress: Progress = no_progress
    ) -> list[Answer]:
        """An answer for every text. A call that failed is an error, never an answer."""


class LanguageModelClassifier:
    def __init__(self, client: Client, labels: Labels) -> None:
        self._client = client
        self._labels = labels

    def classify(
        self, prompt: str, texts: Sequence[str], progress: Progress = no_progress
    ) -> list[Answer]:
        requests = classification_requests(prompt, texts, self._labels)
        return [
            parse_answer("" if reply.finish == "refused" else reply.text, self._labels)
            for reply in self._client.complete(requests, progress)
        ]


class FunctionClassifier:
    """The user's own `function(prompt, text)`. A bare label answers the first axis."""

    def __init__(self, function: UserFunction, labels: Labels) -> None:
        self._function = function
        self._labels = labels

    def classify(
        self, prompt: str, texts: Sequence[str], progress: Progress = no_progress
    ) -> list[Answer]:
        answers = []
        for text in texts:
            try:
                given = self._function(prompt, text)
            except Exception as error:
                raise LoopError(f"the classifier function raised {error!r}") from error
            by_axis = given if isinstance(given, Mapping) else {next(iter(self._labels)): given}
            answers.append(_known_labels(by_axis, self._labels))
            progress(1)
        return answers


def classification_requests(prompt: str, texts: Sequence[str], axes: Labels) -> list[Request]:
    schema = answer_schema(axes)
    longest = {
        axis: max(labels, key=lambda label: len(label.encode())) for axis, labels in axes.items()
    }
    room = 64 + len(json.dumps(longest))
    return [Request(prompt, text, room, schema, temperature=0) for text in texts]


def answer_schema(axes: Labels) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {axis: {"type": "string", "enum": list(axes[axis])} for axis in axes},
        "required": list(axes),
        "additionalProperties": False,
    }


def parse_answer(text: str, axes: Labels) -> Answer:
    return _known_labels(json_object(text) or {}, axes)


def json_object(reply: str) -> dict[str, Any] | None:
    """The reply's object. A server that ignores the schema may put thinking or a fence round it."""
    wrapped = re.fullmatch(
        r"(?:<think>.*?</think>\s*)?(?:```\w*)?(.*?)(?:```)?", reply.strip(), re.S
    )
    try:
        value = json.loads(wrapped[1] if wrapped else reply)
        json.dumps(value, ensure_ascii=False).encode()  # Half a surrogate pair is not text.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _known_labels(given: Mapping[str, object], axes: Labels) -> Answer:
    return {axis: _known_label(given.get(axis), labels) for axis, labels in axes.items()}


def _known_label(given: object, labels: Sequence[str]) -> str | None:
    if not isinstance(given, str | int):
        return None
    if given in labels:
        return str(given)
    # Structured output does not keep an enum's letter case.
    return next((label for label in labels if text_key(label) == text_key(str(given))), None)
