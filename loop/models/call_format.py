"""How a row is put to a language model, and how its reply is read: the request that ships."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import regex

from loop.axes.reply_text import after_thinking, at_path, bare_answer, json_objects
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.models.classifier import Answer
from loop.models.messages import Finish, Request
from loop.placeholders import fill
from loop.runlog.items import Item
from loop.runlog.records import FORMAT_VERSION, RunMetadata
from loop.runlog.setup import ClassifierSetup

# Where a reply may hold more than the labels, such as its reasons.
_FREE_REPLY_TOKENS = 1024
_PATTERN_SECONDS = 2


class CallFormat:
    def __init__(self, setup: ClassifierSetup, edition: int = FORMAT_VERSION) -> None:
        self.setup = setup
        self.axes = setup.open_axes()
        self.primary = next(iter(self.axes))
        self.start_prompt = setup.start_prompt if isinstance(setup, RunMetadata) else None
        """In a run, the one prompt that the user wrote."""
        self._edition = edition
        self._paths = {name: setup.axes[name].reply_field or name for name in self.axes}
        self._blank = self._blank_request()

    @classmethod
    def of(cls, metadata: RunMetadata) -> "CallFormat":
        """A run goes on sending the requests of the format that it began in."""
        return cls(metadata, metadata.format_version)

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

    def read(self, text: str, finish: Finish = "complete") -> Answer:
        """A reply that was cut off answers only with a whole JSON object."""
        is_text = self.setup.reply.format == "text"
        if finish != "complete" and (is_text or finish != "truncated"):
            text = ""
        labels = self._from_text(text) if is_text else self._from_json(text, finish == "complete")
        return self.answer(labels, "outside_labels" if finish == "complete" else finish)

    def answer(self, labels: dict[str, Value | None], cause: str = "outside_labels") -> Answer:
        return Answer(labels, cause if labels.get(self.primary) is None else None)

    def from_object(self, reply: Mapping[str, Any]) -> dict[str, Value | None]:
        """Only the axes that the object speaks of."""
        given = {name: at_path(reply, self._paths[name]) for name in self.axes}
        return {
            name: self.axes[name].read(value)
            for name, value in given.items()
            if value is not None or name in reply
        }

    def _from_json(self, text: str, may_be_bare: bool) -> dict[str, Value | None]:
        objects = json_objects(text)
        unanswered: dict[str, Value | None] = dict.fromkeys(self.axes)
        if found := next(filter(None, map(self.from_object, reversed(objects))), None):
            return unanswered | found
        if may_be_bare and not objects:
            return unanswered | {self.primary: bare_answer(text, self.axes[self.primary])}
        return unanswered

    def _from_text(self, text: str) -> dict[str, Value | None]:
        labels: dict[str, Value | None] = {}
        for name, axis in self.axes.items():
            if pattern := self.setup.axes[name].reply_pattern:
                labels[name] = axis.read(_last_match(pattern, after_thinking(text)))
            elif name == self.primary:
                labels[name] = bare_answer(text, axis)
        return labels

    def _blank_request(self) -> Request:
        reply = self.setup.reply
        room = _FREE_REPLY_TOKENS
        if reply.format == "schema" and reply.own_schema is None:
            longest = {self._paths[name]: axis.longest_answer() for name, axis in self.axes.items()}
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
            edition=self._edition,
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


def _last_match(pattern: str, text: str) -> str | None:
    last, deadline = None, time.process_time() + _PATTERN_SECONDS
    try:
        # The library's timeout holds for each match, and a reply may have very many.
        for match in regex.finditer(pattern, text, timeout=_PATTERN_SECONDS):
            last = match
            if time.process_time() > deadline:
                raise TimeoutError
    except TimeoutError:
        raise LoopError(
            f"reply_pattern {pattern!r} took over {_PATTERN_SECONDS} s on one reply; simplify it"
        ) from None
    if last is None:
        return None
    return next((group for group in last.groups() if group is not None), last[0])
