"""Puts a row to a language model, and reads its reply as a prediction.

The request is either the application's own, or one that is written from the task's settings.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import regex

from loop.axes.axis import labels_in
from loop.axes.reply_parser import AxisParser, ReplyParser, at_path, json_object, json_objects
from loop.axes.reply_schema import example_reply, schema_of
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.models.messages import AskedAxis, Finish, Reply, Request, Turn
from loop.models.replies import json_reply
from loop.placeholders import as_text, fill, placeholders
from loop.request_forms import (
    SYSTEM_ROLES,
    Body,
    OwnRequest,
    TextPath,
    output_limit_of,
    prose_in,
    shown_replies,
    texts_in,
    turns_of,
)
from loop.runlog.probabilities import confidence
from loop.runlog.prompts import with_examples_as_text, without_placeholders
from loop.runlog.records import AxisAnswers, Item, Row, SecondRequest
from loop.runlog.setup import ClassifierSetup
from loop.task.classifier_setup import row_text

# This is the room for a reply that may hold more than the labels, such as its reasons.
_FREE_REPLY_TOKENS = 1024
_PATTERN_SECONDS = 2
# A budget reserves at least this for a reply if the application's request sets no limit.
_UNSTATED_OUTPUT_LIMIT = 4096


@dataclass(frozen=True)
class Prediction:
    """One row's result. Your own function may return one, with a `label`, `probabilities` or both.

    There, `probabilities` is `{label: p}` for the primary axis, or `{axis: {label: p}}`.
    """

    label: Value | None = None
    """This is the answer on the primary axis. `None` is no answer, which is wrong."""
    probabilities: Mapping[str, Any] = field(default_factory=dict)
    """These are keyed by axis and label, where the model gives them."""
    labels: dict[str, Value | None] = field(default_factory=dict)
    """These are the answers by axis. An axis that is left out is not measured."""
    reply: str | None = None
    """This is the model's own text."""
    served_model: str | None = None
    cause: str | None = None
    """This says why there is no answer: how the reply finished, or `outside_labels`."""
    flip: tuple[Value | None, Value | None] | None = None
    """Under `[swap]`, these are the two orders' answers where they differ."""
    withheld: Value | None = None
    """This is the answer, where it was too unsure to be given."""
    seconds: float | None = None
    cost: float | None = None
    """This is the cost of the original call, also where the reply came from the cache."""
    second_request: SecondRequest | None = None
    """The row got this reply only when it was asked again, in this way."""

    def confidence(self, axis: str) -> float | None:
        """Returns the probability of the answer, or of the one that was withheld."""
        chances, answer = self.probabilities.get(axis), self.labels.get(axis)
        return confidence(chances, self.withheld if answer is None else answer)


def by_axis(predictions: Sequence[Prediction], among: Sequence[Prediction] = ()) -> AxisAnswers:
    """Lists the answers on each axis that these predictions, or those `among`, speak of."""
    axes = dict.fromkeys(axis for each in among or predictions for axis in each.labels)
    return {axis: [each.labels.get(axis) for each in predictions] for axis in axes}


def conversation(body: Body) -> tuple[str, list[Turn]]:
    """Returns a body's system text and turns, for a model that takes no such body.

    A tool call becomes its arguments in JSON.
    """
    system = [text for key in ("system", "instructions") for _, text in prose_in(body.get(key))]
    turns: list[Turn] = []
    for turn in turns_of(body):
        texts = [text for _, text in prose_in(turn.get("content"))]
        if turn.get("role") in SYSTEM_ROLES:
            system += texts
        elif turn.get("role") == "user" and texts:
            earlier = [turns.pop().text] if turns and turns[-1].role == "user" else []
            turns.append(Turn("user", "\n\n".join([*earlier, *texts])))
        elif turns and turns[-1].role == "assistant" and not _tool_arguments(turn):
            continue  # This is a tool's result, or a word about one. The call was the answer.
        elif turn.get("role") not in ("user", "tool") and (said := _tool_arguments(turn) or texts):
            turns.append(Turn("assistant", "\n\n".join(said)))
    while turns and turns[-1].role == "assistant":  # This is a prefill.
        turns.pop()
    return "\n\n".join(system), turns or [Turn("user", "")]


def _tool_arguments(turn: Body) -> list[str]:
    content = turn.get("content")
    blocks = [each for each in content if "input" in each] if isinstance(content, list) else []
    as_text = [text for path, text in texts_in(turn) if path[-1] == "arguments"]
    return [json.dumps(block["input"], ensure_ascii=False) for block in blocks] or as_text


class RequestTemplate:
    """Writes the requests of one classifier setup, and reads the replies to them."""

    def __init__(self, setup: ClassifierSetup) -> None:
        self.setup = setup
        self.axes = setup.open_axes()
        self.primary = next(iter(self.axes))
        parsers = [AxisParser(**arguments) for arguments in self.parser_arguments()]
        self._own = (own := setup.request) and OwnRequest(
            own.body, own.form, tuple(own.instructions), setup.text_columns
        )
        self.prefill = self._own.prefill if self._own else ""
        self.stops = self._own.stops if self._own else []
        is_free_text = setup.reply.format == "text"
        self.parser = ReplyParser(parsers, is_free_text, _matches_in_time, self.prefill, self.stops)
        self._blank = self._blank_request()
        self._fitted_replies: dict[tuple[str, str], str | None] = {}

    def parser_arguments(self) -> list[dict[str, Any]]:
        """Returns the arguments of each axis's parser, which an exported module holds too."""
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
        """Returns a row whose texts are `{{column}}`, for the logged and exported request."""
        fields = {name: f"{{{{{name}}}}}" for name in self.setup.text_columns}
        return Item(row_text(fields) if fields else "{{text}}", tuple(fields.items()))

    def slots(self, body: Body) -> list[TextPath]:
        """Returns the paths to the texts that a row is filled into, in a body with placeholders."""
        if not self._own:
            return [("messages", -1, "content")]
        columns = set(self.setup.text_columns)
        return [path for path, text in texts_in(body) if placeholders(text) & columns]

    def messages(self, prompt: str, item: Item, examples: Sequence[Row] = ()) -> tuple[str, str]:
        """Returns the instructions, which may be empty, and the user's message.

        Any examples become text in them.
        """
        prompt = with_examples_as_text(self.setup, prompt, examples)
        if self.setup.prompt_is_message:
            return "", fill(prompt, dict(item.fields))
        if self._own:
            return prompt, conversation(self._own.body(prompt, dict(item.fields)))[1][-1].text
        template = self.setup.template
        return prompt, fill(template, dict(item.fields)) if template else item.text

    def request(self, prompt: str, item: Item, examples: Sequence[Row] = ()) -> Request:
        """Writes the request for one row, with the examples as turns where they can be."""
        if not self.shows_as_turns(prompt, examples):
            prompt, examples = with_examples_as_text(self.setup, prompt, examples), ()
        # A tool's arguments do not quote the row.
        read = partial(
            self.parser.parse, row="" if self.setup.reply.format == "tool" else item.text
        )
        if self._own:
            return replace(self._own_request(self._own, prompt, item, examples), read=read)
        system, user = self.messages(prompt, item)
        history = [
            turn
            for row in examples
            for turn in (
                Turn("user", self.messages("", Item.of(row))[1]),
                Turn("assistant", self._example_reply(prompt, row) or "", row.labels),
            )
        ]
        request = replace(self._blank, system=system, user=user, history=tuple(history), read=read)
        if self.setup.reply.format == "schema":
            return request
        # A prompt that already asks for JSON does so in its own words.
        asks = "json" in f"{prompt}{self.setup.template}".lower()
        if self.setup.reply.format == "json" and not asks:
            request = request.with_schema_in_words()
        return replace(request, schema=None)

    def shows_as_turns(self, prompt: str, examples: Sequence[Row]) -> bool:
        """Says whether these examples go as turns. Otherwise they are added to the instructions.

        A turn must not repeat the prompt, or teach a reply that the request would not accept.
        """
        if self.setup.prompt_is_message or any(axis.pattern for axis in self.parser.axes):
            return False
        if self._own and not self._own.takes_example_turns:
            return False
        if self._own and self.setup.reply.format == "tool" and not self._own.tool:
            return False
        return all(self._example_reply(prompt, row) is not None for row in examples)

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
        known = {axis: chances for axis, chances in reply.probabilities.items() if chances}
        said = [reply.reasoning, *map(self.parser.with_prefill, (reply.text, text))]
        return replace(
            prediction,
            probabilities={} if prediction.cause else known,
            reply="\n".join(dict.fromkeys(filter(None, said))),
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
                self._example_reply(prompt, row) or "",
            )
            for row in examples
        ]
        filled = fill(prompt, fields) if self.setup.prompt_is_message else prompt
        body = own.body(filled, fields, shown_rows, calls_tool=self.setup.reply.format == "tool")

        def with_text_examples() -> Body:
            return own.body(with_examples_as_text(self.setup, prompt, examples), fields)

        system, (*history, last) = conversation(body)
        return replace(
            self._blank,
            system=system,
            user=last.text,
            history=tuple(history),
            own_body=body,
            body_with_text_examples=with_text_examples if examples else None,
            max_tokens=output_limit_of(body) or _UNSTATED_OUTPUT_LIMIT,
            exact_max_tokens=True,
            # Only a model that is not sent the body reads this, to be told the reply's form.
            schema=None if self.setup.reply.format == "text" else self._blank.schema,
        )

    def _example_reply(self, prompt: str, row: Row) -> str | None:
        """Writes the right reply to a row, or returns `None` if none can fit the request."""
        if self.setup.reply.format == "text":
            said = ", ".join(labels_in(row.labels[self.primary])) or "none"
            return None if self.prefill else said
        key = prompt, json.dumps(row.labels)
        if key not in self._fitted_replies:
            self._fitted_replies[key] = self._json_example(prompt, row)
        return self._fitted_replies[key]

    def _json_example(self, prompt: str, row: Row) -> str | None:
        given = [axis for axis in self._blank.axes if axis.name in row.labels]
        if schema := self._users_schema(prompt):
            answers = {x.path: (self.axes[x.name], row.labels[x.name]) for x in given}
            text = json.dumps(example_reply(schema, answers), ensure_ascii=False)
        else:
            text = json_reply({axis.path: row.labels[axis.name] for axis in given})
        is_read = self.parser.parse(text)[self.primary] == row.labels[self.primary]
        has_prefill = "".join(text.split()).startswith("".join(self.prefill.split()))
        return text if is_read and has_prefill else None

    def _users_schema(self, prompt: str) -> dict[str, Any] | None:
        """Returns the user's schema for a reply, or else that of a reply that they show."""
        setup = self.setup
        if setup.reply.own_schema or setup.reply.format == "schema":
            return setup.reply.own_schema
        if self._own and self._own.tool and setup.reply.format == "tool":
            parameters = self._own.tool["parameters"]
            return parameters if isinstance(parameters, dict) else None
        shown = [
            *json_objects(prompt),
            *(shown_replies(setup.request.body) if setup.request else ()),
        ]
        replies = [each for each in shown if at_path(each, self.parser.primary.field) is not None]
        return schema_of(replies[-1]) if replies else None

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
