"""The application's own request: what the loop edits in it, and where its reply holds the label."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from loop.axes.axis import Axis, labels_in
from loop.axes.reply_parser import json_objects
from loop.errors import LoopError
from loop.placeholders import placeholders
from loop.request_forms import (
    OUTPUT_LIMITS,
    ROLES,
    SYSTEM_ROLES,
    Body,
    TextPath,
    forced_tool,
    forms_of,
    prose_in,
    reply_format,
    text_at,
    texts_in,
    turns_key,
    turns_of,
    with_text,
)
from loop.runlog.setup import RequestBody
from loop.tables.table import column_key
from loop.tables.text_files import read_text

_MOST_CHARS = 2**22
# The reply is read whole. These change how it is delivered, and not what the model says.
_STREAMING = ("stream", "stream_options")


@dataclass(frozen=True)
class RequestFile:
    name: str
    body: Body
    instructions: TextPath

    @property
    def prompt(self) -> str:
        return text_at(self.body, self.instructions)

    @property
    def record(self) -> RequestBody:
        body = with_text(self.body, self.instructions, "")
        return RequestBody(form=forms_of(body)[0], body=body, instructions=[*self.instructions])

    @property
    def schema(self) -> dict[str, Any] | None:
        """Of the forced tool's arguments, or else of the reply."""
        tool = forced_tool(self.body)
        schema = tool["parameters"] if tool else (reply_format(self.body) or {}).get("schema")
        return schema if isinstance(schema, dict) and schema else None

    @property
    def listed_values(self) -> list[str]:
        """Those that any field of a reply may take."""
        return [value for _, values in self._fields() for value in values if isinstance(value, str)]

    def reply_format(self) -> str:
        """Raises `ValueError` where the request does not make that plain."""
        if forced_tool(self.body):
            return "tool"
        if self.schema:
            return "schema"
        if self.body.get("tools") and self.body.get("tool_choice") not in (
            "none",
            {"type": "none"},
        ):
            raise ValueError(
                f"{self.name} has tools and forces none, so the label may be in a tool call or in "
                'the text. Say which: --reply-format, or format = "tool", "json" or "text" under '
                "[reply] in task.toml"
            )
        speaks_of_json = "json" in self.prompt.lower() or self._example_replies()
        return "json" if reply_format(self.body) or speaks_of_json else "text"

    def label_field(self, axis: Axis, *, is_primary: bool) -> str:
        """The path to an axis in a JSON reply. Raises `ValueError` where that is not plain."""
        fields = dict(self._fields())
        named = [p for p in fields if column_key(p.rpartition(".")[2]) == column_key(axis.name)]
        listing = [path for path, values in fields.items() if _are_labels(values, axis)]
        plain = [p for p in named if p in listing] or listing or named
        if not plain and (not is_primary or not fields) and self._may_be_named(axis, is_primary):
            return axis.name
        if len(plain := plain or list(fields)) == 1:
            return plain[0]
        choices = f" It has {', '.join(plain[:10])}." if plain else ""
        raise ValueError(
            f"where does the reply to {self.name} hold {axis.name}?{choices} Give the path with "
            f"--reply-field, or as reply_field under [axes.{axis.name}] in task.toml"
        )

    def _may_be_named(self, axis: Axis, is_primary: bool) -> bool:
        return not is_primary or any(f'"{axis.name}"' in text for _, text in texts_in(self.body))

    def _fields(self) -> Iterator[tuple[str, list[Any]]]:
        """Each field that a reply may have, with the values that the request shows it to take."""
        tools = [tool.get("function", tool) for tool in self.body.get("tools") or ()]
        unforced = (tool.get("input_schema") or tool.get("parameters") for tool in tools)
        for schema in [self.schema] if self.schema else unforced:
            yield from _schema_fields(schema, _first(dict, schema, "$defs", "definitions"), ())
        if not self.schema:
            for reply in (*json_objects(self.prompt), *self._example_replies()):
                yield from ((".".join(map(str, at)), [text]) for at, text in texts_in(reply))

    def _example_replies(self) -> list[dict[str, Any]]:
        turns = (turn for turn in turns_of(self.body) if turn.get("role") == "assistant")
        texts = (text for turn in turns for _, text in prose_in(turn.get("content")))
        return [reply for text in texts for reply in json_objects(text)]


def read_request(path: Path) -> RequestFile:
    text = read_text(path)
    if len(text) > _MOST_CHARS:
        raise LoopError(f"{path} is over the limit of {_MOST_CHARS:,} characters for a request")
    try:
        body = json.loads(text)
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        if problem := _problem(body):
            raise LoopError(f"{path} is not the body of a request: {problem}")
        body = {key: value for key, value in body.items() if key not in _STREAMING}
        placeholders(body)  # Refuses one that is nested too deeply to walk.
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path} is not JSON: {error}") from None
    if (instructions := _instructions(body)) is None:
        raise LoopError(f"{path} holds no text that could be the instructions")
    return RequestFile(path.name, body, instructions)


def _problem(body: Any) -> str | None:
    if not isinstance(body, dict) or not body.keys() & {"messages", "input"}:
        return "it must be an object with `messages`, or with `input` for OpenAI's Responses"
    key = turns_key(body)
    turns = turns_of(body) if key == "input" else body[key]
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        return f"`{key}` must be a list of turns"
    for number, turn in enumerate(turns):
        if not isinstance(turn.get("role", turn.get("type") if key == "input" else None), str):
            return f"{key}.{number} has no role"
        if turn.get("role", "user") not in ROLES:
            return f"{key}.{number}.role is {turn['role']!r}, and not one of {', '.join(ROLES)}"
        content = turn.get("content")
        is_blocks = isinstance(content, list) and all(isinstance(each, dict) for each in content)
        if not (
            is_blocks
            or isinstance(content, str)
            or (content is None and turn.get("role") != "user")
        ):
            return f"{key}.{number}.content must be a text or a list of blocks"
    for limit in OUTPUT_LIMITS:
        if (tokens := body.get(limit)) is not None and (type(tokens) is not int or tokens < 1):
            return f"{limit} is {json.dumps(tokens)}, and not a whole number of tokens"
    tools = body.get("tools") or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function", tool), dict) for tool in tools
    ):
        return "`tools` must be a list of objects"
    if isinstance(choice := body.get("tool_choice"), dict):
        name = choice.get("name") or dict(texts_in(choice)).get(("function", "name"))
        if name and not forced_tool(body):
            return f"tool_choice names {name!r}, which is not among its tools"
    return None


def _instructions(body: Body) -> TextPath | None:
    """The longest system text or, in a request without any, the longest text of the user's."""
    key = turns_key(body)

    def said_by(*roles: str) -> list[tuple[TextPath, str]]:
        if isinstance(body[key], str):
            return prose_in(body[key], (key,)) if "user" in roles else []
        turns = ((at, turn) for at, turn in enumerate(body[key]) if turn.get("role") in roles)
        return [
            x for at, turn in turns for x in prose_in(turn.get("content"), (key, at, "content"))
        ]

    top = [
        found for name in ("system", "instructions") for found in prose_in(body.get(name), (name,))
    ]
    for texts in (top + said_by(*SYSTEM_ROLES), said_by("user")):
        if written := [(path, text) for path, text in texts if text.strip()]:
            return max(written, key=lambda found: len(found[1]))[0]
    return None


def _schema_fields(
    schema: Any, defined: Body, path: tuple[str, ...]
) -> Iterator[tuple[str, list[Any]]]:
    """`defined` holds what a `$ref` may name, less what this path has passed through."""
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):  # As Pydantic writes.
        defined = dict(defined)
        schema = defined.pop(schema["$ref"].rpartition("/")[2], {})
    if not isinstance(schema, dict) or len(path) > 8:
        return
    if isinstance(properties := schema.get("properties"), dict):
        for name, part in properties.items():
            yield from _schema_fields(part, defined, (*path, name))
    elif path:
        inner = [schema.get("items"), *_first(list, schema, "anyOf", "allOf")]
        found = (own for part in inner for _, own in _schema_fields(part, defined, (*path, "")))
        yield ".".join(path), [*_first(list, schema, "enum"), *chain.from_iterable(found)]


def _first(kind: type, schema: Any, *keys: str) -> Any:
    """The first of these keys' values that is of this kind, or an empty one."""
    values = (schema.get(key) for key in keys if isinstance(schema, dict))
    return next((value for value in values if isinstance(value, kind)), kind())


def _are_labels(values: list[Any], axis: Axis) -> bool:
    """Most of them, since the data may lack a label that the schema allows."""
    known = [value for value in values if labels_in(axis.read(value))]
    return bool(known) and len(known) >= min(len(values), len(axis.labels)) / 2
