"""How a row is put to a language model, and how its reply is read: the request that ships."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import regex

from loop.axes.axis import labels_in
from loop.axes.reply_parser import (
    AxisParser,
    ReplyParser,
    json_object,
)
from loop.errors import LoopError
from loop.inference.own_request import OwnRequest, conversation
from loop.inference.prediction import Prediction
from loop.metrics.counts import Value
from loop.models.messages import AskedAxis, Finish, Reply, Request, Turn
from loop.models.scored_reply import json_reply
from loop.placeholders import as_text, fill, placeholders
from loop.request_forms import Body, TextPath, output_limit_of, texts_in
from loop.runlog.examples import with_examples_as_text, without_placeholders
from loop.runlog.items import Item
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup
from loop.task.classifier_setup import row_text

# Where a reply may hold more than the labels, such as its reasons.
_FREE_REPLY_TOKENS = 1024
_PATTERN_SECONDS = 2
# What a budget reserves for a reply where the application's request sets no limit.
_UNSTATED_OUTPUT_LIMIT = 4096


class RequestTemplate:
    def __init__(self, setup: ClassifierSetup) -> None:
        self.setup = setup
        self.axes = setup.open_axes()
        self.primary = next(iter(self.axes))
        parsers = [AxisParser(**arguments) for arguments in self.parser_arguments()]
        self.parser = ReplyParser(parsers, setup.reply.format == "text", _matches_in_time)
        self._own = setup.request and OwnRequest(setup.request, setup.text_columns)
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

    def slots(self, body: Body) -> list[TextPath]:
        """The paths to the texts that a row is filled into, in a body with placeholders."""
        if not self._own:
            return [("messages", -1, "content")]
        columns = set(self.setup.text_columns)
        return [path for path, text in texts_in(body) if placeholders(text) & columns]

    def messages(self, prompt: str, item: Item, examples: Sequence[Row] = ()) -> tuple[str, str]:
        """The instructions, which may be empty, and the user's message. Examples become text."""
        prompt = with_examples_as_text(self.setup, prompt, examples)
        if self.setup.prompt_is_message:
            return "", fill(prompt, dict(item.fields))
        if self._own:
            return prompt, conversation(self._own.body(prompt, dict(item.fields)))[1][-1].text
        template = self.setup.template
        return prompt, fill(template, dict(item.fields)) if template else item.text

    def request(self, prompt: str, item: Item, examples: Sequence[Row] = ()) -> Request:
        if not self.takes_example_turns:
            prompt, examples = with_examples_as_text(self.setup, prompt, examples), ()
        if self._own:
            return self._own_request(self._own, prompt, item, examples)
        system, user = self.messages(prompt, item)
        history = [
            turn
            for row in examples
            for turn in (
                Turn("user", self.messages("", Item.of(row))[1]),
                Turn("assistant", self._example_reply(row), row.labels),
            )
        ]
        request = replace(self._blank, system=system, user=user, history=tuple(history))
        if self.setup.reply.format == "schema":
            return request
        # A prompt that already asks for JSON does so in its own words.
        asks = "json" in f"{prompt}{self.setup.template}".lower()
        if self.setup.reply.format == "json" and not asks:
            request = request.with_schema_in_words()
        return replace(request, schema=None)

    @property
    def takes_example_turns(self) -> bool:
        """Not where a turn would repeat the prompt, or teach a reply that fits no pattern."""
        has_pattern = any(axis.pattern for axis in self.parser.axes)
        fits = not self._own or self._own.takes_example_turns
        return fits and not self.setup.prompt_is_message and not has_pattern

    def read(self, text: str, finish: Finish = "complete", row: str = "") -> Prediction:
        labels = self.parser.parse(text, finish, row)
        return self.prediction(labels, "outside_labels" if finish == "complete" else finish)

    def read_reply(self, reply: Reply, item: Item) -> Prediction:
        text, row = reply.text, item.text
        if self.setup.reply.format == "tool" and reply.tool_calls:
            text, row = "\n".join(as_text(call.arguments) for call in reply.tool_calls), ""
        prediction = self.read(text, reply.finish, row)
        if (
            prediction.cause
            and reply.probabilities.keys() >= {self.primary}
            and not self._blank.logprobs
        ):
            # A decision model names its answers by axis, wherever a reply would hold them.
            given = json_object(text) or {}
            prediction = self.prediction(
                {name: x.read(given.get(name)) for name, x in self.axes.items()}
            )
        return replace(
            prediction,
            probabilities={} if prediction.cause else reply.probabilities,
            reply="\n".join(dict.fromkeys(filter(None, [reply.reasoning, reply.text, text]))),
            served_model=reply.served_model,
            seconds=reply.seconds,
            cost=reply.cost,
        )

    def prediction(
        self, labels: dict[str, Value | None], cause: str = "outside_labels"
    ) -> Prediction:
        label = labels.get(self.primary)
        return Prediction(label, labels=labels, cause=cause if label is None else None)

    def _own_request(
        self, own: OwnRequest, prompt: str, item: Item, examples: Sequence[Row]
    ) -> Request:
        fields = dict(item.fields)
        shown_rows = [
            (
                {name: without_placeholders(text) for name, text in row.fields.items()},
                self._example_reply(row),
            )
            for row in examples
        ]
        filled = fill(prompt, fields) if self.setup.prompt_is_message else prompt
        body = own.body(filled, fields, shown_rows)
        system, (*history, last) = conversation(body)
        return replace(
            self._blank,
            system=system,
            user=last.text,
            history=tuple(history),
            own_body=body,
            max_tokens=output_limit_of(body) or _UNSTATED_OUTPUT_LIMIT,
            exact_max_tokens=True,
            # Only a model that is not sent the body reads this, to be told the reply's form.
            schema=None if self.setup.reply.format == "text" else self._blank.schema,
        )

    def _example_reply(self, row: Row) -> str:
        if self.setup.reply.format == "text":
            return ", ".join(labels_in(row.labels[self.primary])) or "none"
        given = (axis for axis in self._blank.axes if axis.name in row.labels)
        return json_reply({axis.path: row.labels[axis.name] for axis in given})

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
            axes=tuple(
                AskedAxis(axis.name, self._path(axis.name), tuple(axis.labels), axis.several)
                for axis in self.parser.axes
            ),
            is_free_text=reply.format == "text",
            logprobs=reply.logprobs,
        )

    def _path(self, axis: str) -> tuple[str, ...]:
        field = self.setup.axes[axis].reply_field
        return tuple(field.split(".")) if field else (axis,)

    def _generated_schema(self) -> dict[str, Any]:
        root = _empty_object()
        for name, axis in self.axes.items():
            *outer, last = self._path(name)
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
