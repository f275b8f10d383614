"""A prompt's `tool_contract` as the tools of a call, and a reply's tool calls as its output."""

from dataclasses import asdict
from typing import Any

from loop.errors import LoopError
from loop.guard.evals.inputs.specs import Prompt
from loop.models.messages import Reply, Tool
from loop.placeholders import as_text

_SCHEMA_KEYS = ("parameters", "input_schema")
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def tools_of(prompt: Prompt) -> tuple[Tool, ...]:
    """The protocol gives the contract no fixed shape, so both providers' own are read."""
    tools = tuple(map(_tool, _entries(prompt.tool_contract or [], prompt.id)))
    if len({tool.name for tool in tools}) < len(tools):
        raise LoopError("tool_contract: two tools have the same name")
    return tools


def output_of(reply: Reply) -> str:
    """Tool calls are recorded as JSON for the assertions, and never carried out."""
    if not reply.tool_calls:
        return reply.text
    return as_text({"text": reply.text, "tool_calls": [*map(asdict, reply.tool_calls)]})


def _entries(contract: Any, prompt_id: str) -> list[Any]:
    match contract:
        case list():
            return contract
        case {"tools": tools, **others}:
            if others.get("tool_choice", "auto") != "auto":
                raise LoopError("tool_contract: the builtin adapter cannot send tool_choice")
            return _entries(tools, prompt_id)
        case {"name": str()} | {"type": "function"}:
            return [contract]
        case {"type": "object"}:
            return [_named(contract.get("title", prompt_id), contract)]
        case dict():
            return [_named(name, entry) for name, entry in contract.items()]
    return [contract]


def _named(name: str, entry: Any) -> Any:
    """The entry is a tool without its name, or the schema of its arguments."""
    if not isinstance(entry, dict):
        return entry
    if entry.get("type") == "object":
        return {"name": name, "description": entry.get("description", ""), "parameters": entry}
    return {"name": name, **entry}


def _tool(entry: Any) -> Tool:
    match entry:
        case {"function": dict(inner)}:
            return _tool(inner)
        case {"name": str(name)}:
            schema = next((entry[key] for key in _SCHEMA_KEYS if key in entry), _NO_ARGUMENTS)
            if isinstance(schema, dict):
                return Tool(name, as_text(entry.get("description", "")), schema)
    raise LoopError(
        "tool_contract: give `tools`, a list in which each has a `name`, a `description` and "
        "`parameters`, a JSON Schema"
    )
