"""What a classifier gives back for one row, whatever kind of model it is.

Puts a prompt, examples and a row into the request that the application sends.

How a row is put to a language model, and how its reply is read: the request that ships.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import regex

from loop.axes.axis import labels_in
from loop.axes.reply_parser import AxisParser, ReplyParser, json_object
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.models.messages import AskedAxis, Finish, Reply, Request, Turn
from loop.models.replies import json_reply
from loop.placeholders import as_text, fill, fill_all, placeholders
from loop.request_forms import (
    SYSTEM_ROLES,
    Body,
    TextPath,
    forced_tool,
    output_limit_of,
    prose_in,
    texts_in,
    turns_key,
    turns_of,
    with_text,
)
from loop.runlog.probabilities import confidence
from loop.runlog.prompts import with_examples_as_text, without_placeholders
from loop.runlog.records import AxisAnswers, Item, Row, SecondRequest
from loop.runlog.setup import ClassifierSetup, RequestBody
from loop.task.classifier_setup import row_text

# Where a reply may hold more than the labels, such as its reasons.
_FREE_REPLY_TOKENS = 1024
_PATTERN_SECONDS = 2
# What a budget reserves for a reply where the application's request sets no limit.
_UNSTATED_OUTPUT_LIMIT = 4096


@dataclass(frozen=True)
class Prediction:
    """One row's result. Your own function may return one, with a `label`, `probabilities` or both.

    There, `probabilities` is `{label: p}` for the primary axis, or `{axis: {label: p}}`.
    """

    label: Value | None = None
    """On the primary axis. `None` is no answer, which is wrong."""
    probabilities: Mapping[str, Any] = field(default_factory=dict)
    """By axis and label, where the model gives them."""
    labels: dict[str, Value | None] = field(default_factory=dict)
    """By axis. An axis that is left out is not measured."""
    reply: str | None = None
    """The model's own text."""
    served_model: str | None = None
    cause: str | None = None
    """Why the primary axis has no answer: how the reply finished, or `outside_labels`."""
    flip: tuple[Value | None, Value | None] | None = None
    """Under `[swap]`, the two orders' answers where they differ."""
    withheld: Value | None = None
    """The answer, where it was too unsure to be given."""
    seconds: float | None = None
    cost: float | None = None
    """Of the original call, also where the reply came from the cache."""
    second_request: SecondRequest | None = None
    """The row got this reply only when it was asked again, in this way."""

    def confidence(self, axis: str) -> float | None:
        """That of the answer or, where the classifier abstained, of the one that it withheld."""
        chances, answer = self.probabilities.get(axis), self.labels.get(axis)
        return confidence(chances, self.withheld if answer is None else answer)


def by_axis(predictions: Sequence[Prediction], among: Sequence[Prediction] = ()) -> AxisAnswers:
    """For each axis that any of them, or of the others in their pass, speaks of."""
    axes = dict.fromkeys(axis for each in among or predictions for axis in each.labels)
    return {axis: [each.labels.get(axis) for each in predictions] for axis in axes}


class OwnRequest:
    def __init__(self, request: RequestBody, columns: Sequence[str]) -> None:
        self._request = request
        self._slots = [
            path for path, text in texts_in(request.body) if placeholders(text) & {*columns}
        ]
        turns = turns_of(request.body)
        holding = (at for at, turn in enumerate(turns) if placeholders(turn) & {*columns})
        self._row_turn = next(holding, None)
        is_in_turns = all(path[0] == turns_key(request.body) for path in self._slots)
        self.takes_example_turns = (
            is_in_turns
            and self._row_turn is not None
            and turns[self._row_turn].get("role") == "user"
        )

    def body(
        self,
        prompt: str,
        fields: Mapping[str, str],
        examples: Sequence[tuple[Mapping[str, str], str]] = (),
    ) -> Body:
        """`prompt` is already filled in. Each example is a row's texts and the reply to it."""
        body: Body = with_text(self._request.body, tuple(self._request.instructions), prompt)
        for path, text in texts_in(self._request.body):
            if path in self._slots:
                body = with_text(body, path, fill(text, fields))
        if not examples:
            return body
        asking = [
            turn
            for turn in turns_of(self._request.body)[self._row_turn :]
            if turn.get("role") == "user"
        ]
        added = [
            turn
            for number, (texts, reply) in enumerate(examples, 1)
            for turn in (
                *_unmarked(fill_all(asking, texts)),
                *self._answer(reply, f"example_{number}"),
            )
        ]
        turns = turns_of(body)
        return body | {
            turns_key(body): [*turns[: self._row_turn], *added, *turns[self._row_turn :]]
        }

    def _answer(self, reply: str, call_id: str) -> list[Body]:
        """The turns that give this reply: as text, or through the tool that must be called."""
        if (tool := forced_tool(self._request.body)) is None:
            return [{"role": "assistant", "content": reply}]
        name, done = tool["name"], "Recorded."
        if self._request.form == "messages":
            call = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(reply)}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": done}
            return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        if self._request.form == "chat":
            call = {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": reply},
            }
            return [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": done},
            ]
        return [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": reply},
            {"type": "function_call_output", "call_id": call_id, "output": done},
        ]


def conversation(body: Body) -> tuple[str, list[Turn]]:
    """The system text and the turns, for a model that takes no such body. Tool calls are JSON."""
    system = [text for key in ("system", "instructions") for _, text in prose_in(body.get(key))]
    turns: list[Turn] = []
    for turn in turns_of(body):
        texts = [text for _, text in prose_in(turn.get("content"))]
        if turn.get("role") in SYSTEM_ROLES:
            system += texts
        elif turn.get("role") == "user" and texts:
            earlier = [turns.pop().text] if turns and turns[-1].role == "user" else []
            turns.append(Turn("user", "\n\n".join([*earlier, *texts])))
        elif turn.get("role") not in ("user", "tool") and (said := _tool_arguments(turn) or texts):
            turns.append(Turn("assistant", "\n\n".join(said)))
    while turns and turns[-1].role == "assistant":  # The opening of a reply, written in advance.
        turns.pop()
    return "\n\n".join(system), turns or [Turn("user", "")]


def _tool_arguments(turn: Body) -> list[str]:
    content = turn.get("content")
    blocks = [each for each in content if "input" in each] if isinstance(content, list) else []
    as_text = [text for path, text in texts_in(turn) if path[-1] == "arguments"]
    return [json.dumps(block["input"], ensure_ascii=False) for block in blocks] or as_text


def _unmarked(value: Any) -> Any:
    """A request may hold only a few marks for the prompt cache, so copies of a turn get none."""
    if isinstance(value, dict):
        return {key: _unmarked(part) for key, part in value.items() if key != "cache_control"}
    return [*map(_unmarked, value)] if isinstance(value, list) else value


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
