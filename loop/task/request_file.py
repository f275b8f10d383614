"""Reads the application's own request: which text the loop edits, and where the label is."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loop.axes.axis import Axis, labels_in
from loop.axes.reply_parser import json_objects
from loop.axes.reply_schema import schema_fields
from loop.errors import LoopError
from loop.placeholders import placeholders
from loop.request_forms import (
    LARGEST_CONTEXT,
    OUTPUT_LIMITS,
    ROLES,
    STATEFUL_KEYS,
    SYSTEM_ROLES,
    Body,
    TextPath,
    attachments,
    forced_tool,
    forms_of,
    has_server_tools,
    prefill_of,
    prose_in,
    reply_format,
    shown_replies,
    texts_in,
    tool_choice,
    tools_of,
    turns_key,
    turns_of,
    value_at,
    with_text,
)
from loop.runlog.setup import RequestBody
from loop.tables.table import column_key
from loop.tables.text_files import read_text

_MOST_CHARS = 2**22
_SHOWN_CHARS = 60
# The reply is read whole. These change how it is delivered, and not what the model says.
_STREAMING = ("stream", "stream_options")


@dataclass(frozen=True)
class RequestFile:
    """The body of a request, with the path to the text that serves as its instructions."""

    name: str
    body: Body
    instructions: TextPath
    dropped: tuple[str, ...] = ()
    """These keys of the file would change the user's own data, and are never sent."""

    def editing(self, name: str) -> "RequestFile":
        """Returns this request with its instructions at a dotted path, or at the start of one."""
        texts = _editable_texts(self.body)
        named = [path for path in texts if f"{dotted(path)}.".startswith(f"{name}.")]
        if len(named) != 1:
            choices = "; ".join(f"{dotted(at)} ({_opening(x)})" for at, x in [*texts.items()][:10])
            raise LoopError(
                f"instructions: {name!r} is not one text of {self.name}. It has {choices}"
            )
        return replace(self, instructions=named[0])

    def editing_as(self, other: RequestBody | None) -> "RequestFile":
        """Returns this request with its instructions where another has them, if it can."""
        path = tuple(other.instructions) if other else ()
        return replace(self, instructions=path) if path in _candidates(self.body) else self

    def naming_most(self, labels: Iterable[str]) -> "RequestFile":
        """Returns this request with the text that names most of the labels as its instructions."""
        patterns = [rf"(?<![a-z0-9]){re.escape(label.lower())}(?![a-z0-9])" for label in labels]

        def rank(found: tuple[TextPath, str]) -> tuple[int, int]:
            named = sum(bool(re.search(pattern, found[1].lower())) for pattern in patterns)
            return named if named > 1 else 0, len(found[1])  # Any text may name one by chance.

        # The user's turns may be examples, which name labels too.
        system = {at: x for at, x in _candidates(self.body).items() if _is_system(self.body, at)}
        return replace(self, instructions=max(system.items(), key=rank)[0]) if system else self

    def instructions_lines(self) -> list[str]:
        """Tells the user which text the loop edits, and which others it could."""
        lines = [f"The loop edits {dotted(self.instructions)} ({_opening(self.prompt)})."]
        others = [(at, x) for at, x in _candidates(self.body).items() if at != self.instructions]
        if others:
            lines.append("To edit another text, give --instructions, or set that key in task.toml:")
        return lines + [f"  {dotted(at)} ({_opening(text)})" for at, text in others[:10]]

    @property
    def notices(self) -> list[str]:
        found = []
        if self.dropped:
            found.append(
                f"{self.name} is sent without {' and '.join(self.dropped)}, so that each row is "
                "answered at once and by itself, and none is written into a stored conversation"
            )
        if has_server_tools(self.body):
            found.append(
                f"{self.name} lets the server run tools, so the budgets must have room for "
                f"{LARGEST_CONTEXT:,} tokens before each call. They do not count a tool's own fee"
            )
        elif most := min(LARGEST_CONTEXT, sum(most for _, most in attachments(self.body))):
            found.append(
                f"{self.name} refers to input of unknown size, such as a document. Until a reply "
                f"has shown its size, the budgets must have room for {most:,} tokens"
            )
        return found

    @property
    def prompt(self) -> str:
        return str(value_at(self.body, self.instructions))

    @property
    def record(self) -> RequestBody:
        body = with_text(self.body, self.instructions, "")
        return RequestBody(form=forms_of(body)[0], body=body, instructions=[*self.instructions])

    @property
    def schema(self) -> dict[str, Any] | None:
        """Returns the schema of the forced tool's arguments, or else of the reply."""
        tool = forced_tool(self.body)
        schema = tool["parameters"] if tool else (reply_format(self.body) or {}).get("schema")
        return schema if isinstance(schema, dict) and schema else None

    @property
    def listed_values(self) -> list[str]:
        """Returns the values that any field of a reply may take."""
        return [value for _, values in self._fields() for value in values if isinstance(value, str)]

    def reply_format(self) -> str:
        """Says what holds the label. Raises `ValueError` if the request does not make it plain."""
        if forced_tool(self.body):
            return "tool"
        if self.schema:
            return "schema"
        has_own_tools = any(tool["parameters"] for tool in tools_of(self.body))
        if has_own_tools and tool_choice(self.body) not in ("none", {"type": "none"}):
            raise ValueError(
                f"{self.name} has tools and forces none, so the label may be in a tool call or in "
                'the text. Say which: --reply-format, or format = "tool", "json" or "text" under '
                "[reply] in task.toml"
            )
        if re.match(r"\s*(```json|\{(?!\{))", prefill_of(self.body)):
            return "json"
        speaks_of_json = "json" in self.prompt.lower() or shown_replies(self.body)
        return "json" if reply_format(self.body) or speaks_of_json else "text"

    def label_field(self, axis: Axis, *, is_primary: bool) -> str:
        """Returns the path to an axis in a JSON reply. Raises `ValueError` if it is not plain."""
        fields: dict[str, list[Any]] = {}
        for path, values in self._fields():
            fields.setdefault(path, []).extend(x for x in values if x not in fields[path])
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
        """Yields each field that a reply may have, with the values shown for it."""
        unforced = [tool["parameters"] for tool in tools_of(self.body)]
        for schema in [self.schema] if self.schema else unforced:
            yield from schema_fields(schema)
        if not self.schema:
            for reply in (*json_objects(self.prompt), *shown_replies(self.body)):
                yield from ((dotted(at), [value]) for at, value in _scalars_in(reply))
            # A prefill such as `{"queue": "` shows a field, but none of its values.
            if opened := re.search(r'^[^{]*\{[^{]*"([^"]+)"\s*:\s*["[]*$', prefill_of(self.body)):
                yield opened[1], []


def _scalars_in(value: Any, path: TextPath = ()) -> Iterator[tuple[TextPath, Any]]:
    """Yields the texts, numbers and booleans of a JSON value. A list of them is one field."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            is_item = isinstance(value, list) and not isinstance(part, dict | list)
            yield from _scalars_in(part, path if is_item else (*path, key))
    elif value is not None:
        yield path, value


def read_request(path: Path, instructions: str | None = None) -> RequestFile:
    """Reads a request. Unless a path names its instructions, they are its longest system text."""
    text = read_text(path)
    if len(text) > _MOST_CHARS:
        raise LoopError(f"{path} is over the limit of {_MOST_CHARS:,} characters for a request")
    try:
        body = json.loads(text)
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        if problem := _problem(body):
            raise LoopError(f"{path} is not the body of a request: {problem}")
        dropped = tuple(key for key in STATEFUL_KEYS if body.get(key))
        body = {key: value for key, value in body.items() if key not in (*_STREAMING, *dropped)}
        placeholders(body)  # Refuses one that is nested too deeply to walk.
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path} is not JSON: {error}") from None
    if not (texts := _candidates(body)):
        raise LoopError(f"{path} holds no text that could be the instructions")
    request = RequestFile(path.name, body, max(texts, key=lambda at: len(texts[at])), dropped)
    return request.editing(instructions) if instructions else request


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
    for limit in (*OUTPUT_LIMITS, "n"):
        if (tokens := body.get(limit)) is not None and (type(tokens) is not int or tokens < 1):
            return f"{limit} is {json.dumps(tokens)}, and not a whole number above 0"
    top = body.get("top_logprobs")
    if top is not None and type(top) is not int:
        return f"top_logprobs is {json.dumps(top)}, and not a whole number"
    tools = body.get("tools") or body.get("functions") or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function", tool), dict) for tool in tools
    ):
        return "`tools` must be a list of objects"
    if isinstance(choice := tool_choice(body), dict):
        name = choice.get("name") or dict(texts_in(choice)).get(("function", "name"))
        if name and not forced_tool(body):
            return f"tool_choice names {name!r}, which is not among its tools"
    return None


def _editable_texts(body: Body) -> dict[TextPath, str]:
    """Returns the system texts, and then the user's, by their paths."""
    key = turns_key(body)
    found = [x for name in ("system", "instructions") for x in prose_in(body.get(name), (name,))]
    if isinstance(body[key], str):
        found += prose_in(body[key], (key,))
    else:
        for roles in (SYSTEM_ROLES, ("user",)):
            turns = [(at, turn) for at, turn in enumerate(body[key]) if turn.get("role") in roles]
            found += [
                x for at, t in turns for x in prose_in(t.get("content"), (key, at, "content"))
            ]
    return {path: text for path, text in found if text.strip()}


def _candidates(body: Body) -> dict[TextPath, str]:
    """Returns the system texts or, in a request without any, the user's texts."""
    texts = _editable_texts(body)
    return {path: text for path, text in texts.items() if _is_system(body, path)} or texts


def _is_system(body: Body, path: TextPath) -> bool:
    if path[0] != turns_key(body):
        return True
    return len(path) > 1 and value_at(body, path[:2])["role"] in SYSTEM_ROLES


def dotted(path: TextPath) -> str:
    return ".".join(map(str, path))


def _opening(text: str) -> str:
    line = " ".join(text.split())
    return f"{line[:_SHOWN_CHARS] + '...' * (len(line) > _SHOWN_CHARS)!r}, {len(text):,} characters"


def _are_labels(values: list[Any], axis: Axis) -> bool:
    """Says whether most of these values are labels. The data may lack some that are allowed."""
    known = [value for value in values if labels_in(axis.read(value))]
    return bool(known) and len(known) >= min(len(values), len(axis.labels)) / 2
