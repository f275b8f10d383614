"""How a row is put to a language model, and how its reply is read: the request that ships."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import regex

from loop.axes.reply_parser import (
    AxisParser,
    ReplyParser,
)
from loop.errors import LoopError
from loop.inference.prediction import Prediction
from loop.metrics.counts import Value
from loop.models.messages import Finish, Request
from loop.placeholders import fill
from loop.runlog.items import Item
from loop.runlog.setup import ClassifierSetup
from loop.task.classifier_setup import row_text

# Where a reply may hold more than the labels, such as its reasons.
_FREE_REPLY_TOKENS = 1024
_PATTERN_SECONDS = 2


class RequestTemplate:
    def __init__(self, setup: ClassifierSetup) -> None:
        self.setup = setup
        self.axes = setup.open_axes()
        self.primary = next(iter(self.axes))
        parsers = [AxisParser(**arguments) for arguments in self.parser_arguments()]
        self.parser = ReplyParser(parsers, setup.reply.format == "text", _matches_in_time)
        self._blank = self._blank_request()

    def parser_arguments(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "labels": axis.labels,
                "several": axis.takes_several,
                "field": self.setup.axes[name].reply_field,
                "pattern": self.setup.axes[name].reply_pattern,
            }
            for name, axis in self.axes.items()
        ]

    @property
    def placeholder_item(self) -> Item:
        """A row whose texts are `{{column}}`, for the request that is logged and exported."""
        fields = {name: f"{{{{{name}}}}}" for name in self.setup.text_columns}
        return Item(row_text(fields) if fields else "{{text}}", tuple(fields.items()))

    @property
    def slots(self) -> list[tuple[str | int, ...]]:
        """The paths to the texts of a request's body that hold a row's placeholders."""
        return [("messages", -1, "content")]

    def messages(self, prompt: str, item: Item) -> tuple[str, str]:
        """The system text, which may be empty, and the user's message."""
        if self.setup.prompt_is_message:
            return "", fill(prompt, dict(item.fields))
        template = self.setup.template
        return prompt, fill(template, dict(item.fields)) if template else item.text

    def request(self, prompt: str, item: Item) -> Request:
        system, user = self.messages(prompt, item)
        request = replace(self._blank, system=system, user=user)
        if self.setup.reply.format == "schema":
            return request
        # A prompt that already asks for JSON does so in its own words.
        asks = "json" in f"{prompt}{self.setup.template}".lower()
        if self.setup.reply.format == "json" and not asks:
            request = request.with_schema_in_words()
        return replace(request, schema=None)

    def read(self, text: str, finish: Finish = "complete", row: str = "") -> Prediction:
        labels = self.parser.parse(text, finish, row)
        return self.prediction(labels, "outside_labels" if finish == "complete" else finish)

    def prediction(
        self, labels: dict[str, Value | None], cause: str = "outside_labels"
    ) -> Prediction:
        return Prediction(labels, cause if labels.get(self.primary) is None else None)

    def _blank_request(self) -> Request:
        reply = self.setup.reply
        room = _FREE_REPLY_TOKENS
        if reply.format == "schema" and reply.own_schema is None:
            longest = {p.field: self.axes[p.name].longest_answer() for p in self.parser.axes}
            room = 64 + len(json.dumps(longest))
        return Request(
            "",
            "",
            reply.max_tokens or room,
            reply.own_schema or self._generated_schema(),
            temperature=0 if reply.temperature is None else reply.temperature,
            effort=reply.effort,
            exact_max_tokens=reply.max_tokens is not None,
            exact_temperature=reply.temperature is not None,
        )

    def _generated_schema(self) -> dict[str, Any]:
        root = _empty_object()
        for name, axis in self.axes.items():
            field = self.setup.axes[name].reply_field
            *outer, last = field.split(".") if field else [name]
            holder = root
            for key in outer:
                holder = _require(holder, key, _empty_object())
            _require(holder, last, axis.schema())
        return root


def _empty_object() -> dict[str, Any]:
    return {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def _require(holder: dict[str, Any], key: str, schema: dict[str, Any]) -> dict[str, Any]:
    if key not in holder["properties"]:
        holder["required"].append(key)
    required: dict[str, Any] = holder["properties"].setdefault(key, schema)
    return required


def _matches_in_time(pattern: str, text: str) -> Iterator[regex.Match[str]]:
    deadline = time.process_time() + _PATTERN_SECONDS
    try:
        # The library's timeout holds for each match, and a reply may have very many.
        for match in regex.finditer(pattern, text, timeout=_PATTERN_SECONDS):
            if time.process_time() > deadline:
                raise TimeoutError
            yield match
    except TimeoutError:
        raise LoopError(
            f"reply_pattern {pattern!r} took over {_PATTERN_SECONDS} s on one reply; simplify it"
        ) from None
