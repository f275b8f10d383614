"""Reads and fills the body of an application's request.

A body has one of three forms: Anthropic's Messages, or OpenAI's Chat Completions or Responses.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from loop.axes.reply_parser import json_objects
from loop.placeholders import fill, fill_all, placeholders

Form = Literal["messages", "chat", "responses"]
Body = dict[str, Any]
TextPath = tuple[str | int, ...]

FORM_NAMES = {
    "messages": "Anthropic's Messages",
    "chat": "OpenAI's Chat Completions",
    "responses": "OpenAI's Responses",
}
SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool", "function")
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# With these, every row would be written into the user's conversation, or get no reply in time.
STATEFUL_KEYS = ("conversation", "background", "background_options")
_ONLY_IN_MESSAGES = {"system", "output_config", "output_format", "stop_sequences"}
_ONLY_IN_CHAT = {"response_format", "max_completion_tokens", "reasoning_effort", "seed", "stop"}
# Nothing shows how many tokens these blocks will count as, so each has the most that it could.
LARGEST_CONTEXT = 1_050_000
_MOST_TOKENS = {
    **dict.fromkeys(("image", "image_url", "input_image"), 50_000),
    **dict.fromkeys(("document", "document_url", "file", "input_file"), LARGEST_CONTEXT),
    **dict.fromkeys(("input_audio", "container_upload", "item_reference"), LARGEST_CONTEXT),
}


def forms_of(body: Body) -> list[Form]:
    """Returns the forms that a body fits, the likeliest first. Plain turns fit two."""
    if "messages" not in body:
        return ["responses"]
    tools = [tool for tool in body.get("tools") or () if isinstance(tool, dict)]
    roles = [turn.get("role") for turn in turns_of(body)]
    has_functions = "functions" in body or any("function" in tool for tool in tools)
    if has_functions or {"developer", "tool", "function"}.intersection(roles):
        return ["chat"]
    if body.keys() & _ONLY_IN_MESSAGES or any("input_schema" in tool for tool in tools):
        return ["messages"]
    if body.keys() & _ONLY_IN_CHAT or "max_tokens" not in body:
        return ["chat"]
    if str(body.get("model")).startswith("claude"):
        return ["messages", "chat"]
    return ["chat"] if roles[0] == "system" else ["chat", "messages"]


def turns_key(body: Body) -> str:
    return "messages" if "messages" in body else "input"


def turns_of(body: Body) -> list[Body]:
    turns = body[turns_key(body)]
    return [{"role": "user", "content": turns}] if isinstance(turns, str) else turns


def texts_in(value: Any, path: TextPath = ()) -> Iterator[tuple[TextPath, str]]:
    """Yields every text in a JSON value, with the path to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(part, (*path, key))


def prose_in(content: Any, path: TextPath = ()) -> list[tuple[TextPath, str]]:
    """Returns the texts of a turn's content, which is one text or a list of blocks."""
    return [
        (at, text)
        for at, text in texts_in(content, path)
        if at == path or at[len(path) + 1 :] == ("text",)
    ]


def value_at(value: Any, path: TextPath) -> Any:
    for key in path:
        value = value[key]
    return value


def with_text(value: Any, path: TextPath, text: str) -> Any:
    """Returns a copy with another text at this path. What is not on the path is shared."""
    if not path:
        return text
    changed = value.copy()
    changed[path[0]] = with_text(value[path[0]], path[1:], text)
    return changed


def output_limit_of(body: Body) -> int | None:
    return next((body[key] for key in OUTPUT_LIMITS if isinstance(body.get(key), int)), None)


def tools_of(body: Body) -> list[Body]:
    """Returns each tool's `name`, and its schema as `parameters`."""
    listed = body.get("tools") or body.get("functions") or ()
    given = (tool.get("function", tool) for tool in listed if isinstance(tool, dict))
    return [
        {"name": tool.get("name"), "parameters": tool.get("input_schema") or tool.get("parameters")}
        for tool in given
    ]


def tool_choice(body: Body) -> Any:
    """Returns the request's choice of a tool, which Chat Completions has an older key for."""
    return body.get("tool_choice") or body.get("function_call")


def forced_tool(body: Body) -> Body | None:
    """Returns the tool that the model must call, in the form of `tools_of`."""
    tools = tools_of(body)
    match tool_choice(body):
        case {"name": name} | {"function": {"name": name}}:
            return next((tool for tool in tools if tool["name"] == name), None)
        case "required" | "any" | {"type": "any"} if len(tools) == 1:
            return tools[0]
    return None


def prefill_of(body: Body) -> str:
    """Returns the start of the reply, where the request writes it as a last assistant turn."""
    last = turns_of(body)[-1]
    texts = prose_in(last.get("content")) if last.get("role") == "assistant" else []
    return "".join(text for _, text in texts)


def shown_replies(body: Body) -> list[Body]:
    """Returns the JSON objects in the request's own example replies."""
    turns = (turn for turn in turns_of(body) if turn.get("role") == "assistant")
    texts = (text for turn in turns for _, text in prose_in(turn.get("content")))
    return [reply for text in texts for reply in json_objects(text)]


def stop_sequences(body: Body) -> list[str]:
    return [text for key in ("stop", "stop_sequences") for _, text in texts_in(body.get(key))]


def attachments(body: Body) -> list[tuple[str, int]]:
    """Returns the JSON of each input whose size the body does not show, with its most tokens.

    Such an input is an image, a document, a stored prompt or an earlier response.
    """
    stored = [body[key] for key in ("previous_response_id", "prompt") if body.get(key)]
    found = [(each, LARGEST_CONTEXT) for each in stored]
    for path, kind in texts_in(turns := turns_of(body)):
        if path[-1] == "type" and kind in _MOST_TOKENS:
            block = value_at(turns, path[:-1])
            if (("source", "type"), "text") not in texts_in(block):
                found.append((block, _MOST_TOKENS[kind]))
    return [(json.dumps(each, ensure_ascii=False), most) for each, most in found]


def has_server_tools(body: Body) -> bool:
    """Says whether the server may run a tool, such as a search, and bill its results as input."""
    kinds = [tool.get("type") for tool in body.get("tools") or () if isinstance(tool, dict)]
    may_call = any(kind not in (None, "function", "custom") for kind in kinds)
    return may_call or "web_search_options" in body or bool(body.get("mcp_servers"))


def reply_format(body: Body) -> Body | None:
    """Returns what the body says of a JSON reply, with any JSON Schema as `schema`."""
    match body:
        case {"response_format": {"type": "json_schema", "json_schema": dict(given)}}:
            return given
        case {"response_format": dict(given)} | {"text": {"format": dict(given)}}:
            return None if given.get("type") == "text" else given
        case {"output_config": {"format": dict(given)}} | {"output_format": dict(given)}:
            return given
    return None


class OwnRequest:
    """Puts a prompt, examples and a row into the body that the application sends."""

    def __init__(
        self, body: Body, form: Form, instructions: TextPath, columns: Sequence[str]
    ) -> None:
        self._body = {k: v for k, v in body.items() if not (k in STATEFUL_KEYS and v)}
        self._form, self._instructions = form, instructions
        self._slots = [path for path, text in texts_in(body) if placeholders(text) & {*columns}]
        self.prefill, self.stops = prefill_of(body), stop_sequences(body)
        turns, tools = turns_of(body), tools_of(body)
        self.tool = forced_tool(body) or (tools[0] if len(tools) == 1 else None)
        """This is the tool that gives the answer, if the request leaves no doubt about it."""
        holding = [at for at, turn in enumerate(turns) if placeholders(turn) & {*columns}]
        self._row_turn = min(holding, default=0)
        rest = turns[self._row_turn : -1 if self.prefill else None]
        self._asking = [turn for turn in rest if turn.get("role") == "user"]
        # An example repeats the user's turns, so they must hold the whole row and stand alone.
        self.takes_example_turns = (
            bool(holding)
            and all(path[0] == turns_key(body) for path in self._slots)
            and all(turns[at] in self._asking for at in holding)
            and all(turn.get("role") in ("user", *SYSTEM_ROLES) for turn in rest)
            and not any(path[-1] == "tool_use_id" for path, _ in texts_in(rest))
            and not (instructions[0] == turns_key(body) and self._is_asking(instructions))
            and "functions" not in body
        )

    def _is_asking(self, path: TextPath) -> bool:
        """Says whether a text is in a turn that an example would repeat."""
        return len(path) == 1 or value_at(self._body, path[:2]) in self._asking

    def body(
        self,
        prompt: str,
        fields: Mapping[str, str],
        examples: Sequence[tuple[Mapping[str, str], str]] = (),
        *,
        calls_tool: bool = False,
    ) -> Body:
        """Returns the body for one row. Each example is a row's texts and the reply to it.

        `prompt` is already filled in. With `calls_tool`, each reply is the tool's arguments.
        """
        body: Body = with_text(self._body, self._instructions, prompt)
        for path in self._slots:
            body = with_text(body, path, fill(value_at(self._body, path), fields))
        if not examples:
            return body
        added: list[Body] = []
        for number, (texts, reply) in enumerate(examples, 1):
            added += _without_cache_marks(fill_all(self._asking, texts))
            said = [{"role": "assistant", "content": reply}]
            # Mistral takes only ids of nine letters or digits.
            added += self._tool_call(reply, f"shot{number:05}") if calls_tool else said
        turns = turns_of(body)
        return body | {
            turns_key(body): [*turns[: self._row_turn], *added, *turns[self._row_turn :]]
        }

    def _tool_call(self, arguments: str, call_id: str) -> list[Body]:
        """Returns the turns in which the model calls the tool, and gets its result."""
        assert self.tool
        name, done = self.tool["name"], "Recorded."
        if self._form == "messages":
            call = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": done}
            return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        if self._form == "chat":
            function = {"name": name, "arguments": arguments}
            call = {"id": call_id, "type": "function", "function": function}
            return [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": done},
                # Mistral takes no user's turn directly after a tool's.
                {"role": "assistant", "content": "Done."},
            ]
        return [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments},
            {"type": "function_call_output", "call_id": call_id, "output": done},
        ]


def _without_cache_marks(value: Any) -> Any:
    """A request may hold only a few marks for the prompt cache, so copies of a turn get none."""
    if isinstance(value, dict):
        marks = ("cache_control", "prompt_cache_breakpoint")
        return {key: _without_cache_marks(x) for key, x in value.items() if key not in marks}
    return [*map(_without_cache_marks, value)] if isinstance(value, list) else value
