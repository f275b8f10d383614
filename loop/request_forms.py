"""The three forms of a request's body: Anthropic's Messages, and OpenAI's chat and Responses."""

from collections.abc import Iterator
from typing import Any, Literal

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
_ONLY_IN_MESSAGES = {"system", "output_config", "stop_sequences"}
_ONLY_IN_CHAT = {"response_format", "max_completion_tokens", "reasoning_effort", "seed", "stop"}


def forms_of(body: Body) -> list[Form]:
    """Those that it fits, the likeliest first. Plain user turns fit two."""
    if "messages" not in body:
        return ["responses"]
    tools = [tool for tool in body.get("tools") or () if isinstance(tool, dict)]
    roles = {turn.get("role") for turn in turns_of(body)}
    if roles & {*SYSTEM_ROLES, "tool"} or any("function" in tool for tool in tools):
        return ["chat"]
    if body.keys() & _ONLY_IN_MESSAGES or any("input_schema" in tool for tool in tools):
        return ["messages"]
    if body.keys() & _ONLY_IN_CHAT or "max_tokens" not in body:
        return ["chat"]
    is_claude = str(body.get("model")).startswith("claude")
    return ["messages", "chat"] if is_claude else ["chat", "messages"]


def turns_key(body: Body) -> str:
    return "messages" if "messages" in body else "input"


def turns_of(body: Body) -> list[Body]:
    turns = body[turns_key(body)]
    return [{"role": "user", "content": turns}] if isinstance(turns, str) else turns


def texts_in(value: Any, path: TextPath = ()) -> Iterator[tuple[TextPath, str]]:
    """Every text in a JSON value, with the path to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(part, (*path, key))


def prose_in(content: Any, path: TextPath = ()) -> list[tuple[TextPath, str]]:
    """The texts of a turn's content, which is one text or a list of blocks."""
    return [
        (at, text)
        for at, text in texts_in(content, path)
        if at == path or at[len(path) + 1 :] == ("text",)
    ]


def text_at(body: Body, path: TextPath) -> str:
    value: Any = body
    for key in path:
        value = value[key]
    return str(value)


def with_text(value: Any, path: TextPath, text: str) -> Any:
    """A copy with another text at this path. What is not on the path is shared."""
    if not path:
        return text
    changed = value.copy()
    changed[path[0]] = with_text(value[path[0]], path[1:], text)
    return changed


def output_limit_of(body: Body) -> int | None:
    return next((body[key] for key in OUTPUT_LIMITS if isinstance(body.get(key), int)), None)


def forced_tool(body: Body) -> Body | None:
    """The tool that the model must call, with its `name` and its schema as `parameters`."""
    given = (
        tool.get("function", tool) for tool in body.get("tools") or () if isinstance(tool, dict)
    )
    tools = [
        {"name": tool.get("name"), "parameters": tool.get("input_schema") or tool.get("parameters")}
        for tool in given
    ]
    match body.get("tool_choice"):
        case {"name": name} | {"function": {"name": name}}:
            return next((tool for tool in tools if tool["name"] == name), None)
        case "required" | {"type": "any"} if len(tools) == 1:
            return tools[0]
    return None


def reply_format(body: Body) -> Body | None:
    """What the body says of a JSON reply. Its `schema` is the JSON Schema, if it has one."""
    match body:
        case {"response_format": {"type": "json_schema", "json_schema": dict(given)}}:
            return given
        case {"response_format": dict(given)} | {"text": {"format": dict(given)}}:
            return None if given.get("type") == "text" else given
        case {"output_config": {"format": dict(given)}} | {"output_format": dict(given)}:
            return given
    return None
