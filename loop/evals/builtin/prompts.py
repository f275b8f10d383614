"""This module makes a call to a language model of a prompt spec and a case.

A prompt's `tool_contract` becomes the call's tools, and a reply's tool calls become its output.
"""

from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import Field, ValidationError

from loop.errors import LoopError, explain
from loop.evals.inputs.specs import Case, Closed, Name, Open, Prompt
from loop.models.messages import Reply, Request, Tool, Turn
from loop.placeholders import as_text, fill

_SCHEMA_KEYS = ("parameters", "input_schema")
_NO_ARGUMENTS = {"type": "object", "properties": {}}
TUNED_KEY = "tuned_request"


def tools_of(prompt: Prompt) -> tuple[Tool, ...]:
    """Reads a prompt's tools in either provider's shape, since the protocol fixes none."""
    tools = tuple(map(_tool, _entries(prompt.tool_contract or [], prompt.id)))
    if len({tool.name for tool in tools}) < len(tools):
        raise LoopError("tool_contract: two tools have the same name")
    return tools


def output_of(reply: Reply) -> str:
    """Returns a reply's output. Tool calls are recorded as JSON, and never carried out."""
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
    """Names an entry that is a tool without its name, or the schema of its arguments."""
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


class TunedRequest(Closed):
    """Suites that earlier releases exported keep the rest of the run's request in this form."""

    edition: int | None = Field(default=None, exclude=True)
    """Earlier exports wrote it. Nothing reads it."""
    exact_max_tokens: bool = False
    exact_temperature: bool = False
    columns: dict[str, str] = Field(default={})
    """By variable, the task's column had this other name."""


class Sampling(Open):
    max_tokens: Annotated[int, Field(ge=1)] = 1024
    temperature: Annotated[int | float, Field(ge=0)] | None = None
    effort: Name | None = None
    judge: Name | None = None


def read_sampling(settings: dict[str, Any]) -> Sampling:
    try:
        sampling = Sampling.model_validate(settings)
    except ValidationError as error:
        raise LoopError(f"sampling_config: {explain(error)}") from None
    # The manifest repeats these settings, so one that was not sent would make it untrue.
    if sampling.model_extra:
        raise LoopError(
            f"sampling_config: the builtin adapter cannot send {', '.join(sampling.model_extra)}"
        )
    return sampling


def conversation(prompt: Prompt) -> tuple[str, list[Turn]]:
    """Returns the system text and the turns, of which the last is the user's."""
    system: list[str] = []
    turns: list[Turn] = []
    for number, message in enumerate(_messages(prompt.template), 1):
        match message:
            case {"role": "system", "content": str(text)} if not turns:
                system.append(text)
            case {"role": "user" | "assistant" as role, "content": str(text)}:
                turns.append(Turn(role, text))
            case _:
                raise LoopError(
                    f"message {number} in the template of {prompt.id} cannot run on the builtin "
                    "adapter: each needs text as `content`, and a `role` of system (at the "
                    "start), user or assistant"
                )
    if not turns or turns[-1].role != "user":
        raise LoopError(
            f"the template of {prompt.id} must end with a user message, for the builtin adapter"
        )
    return "\n\n".join(system), turns


def _messages(template: Any) -> list[Any]:
    if isinstance(template, str):
        return [{"role": "user", "content": template}]
    if isinstance(template, dict):
        by_role = [{"role": role, "content": text} for role, text in sorted(template.items())]
        template = template.get("messages") or by_role
    return template if isinstance(template, list) else [template]


def tuned_request(prompt: Prompt) -> TunedRequest | None:
    if TUNED_KEY not in prompt.metadata:
        return None
    try:
        return TunedRequest.model_validate(prompt.metadata[TUNED_KEY])
    except ValidationError as error:
        raise LoopError(f"{prompt.id}: metadata.{TUNED_KEY}: {explain(error)}") from None


def language_request(prompt: Prompt, case: Case, sampling: Sampling, trial: int) -> Request:
    system, turns = conversation(prompt)
    *history, last = (Turn(turn.role, fill(turn.text, case.inputs)) for turn in turns)
    request = Request(
        system=fill(system, case.inputs),
        user=last.text,
        max_tokens=sampling.max_tokens,
        schema=prompt.output_contract if prompt.metadata.get("structured_output") else None,
        temperature=None if sampling.temperature is None else float(sampling.temperature),
        sample=trial,
        history=tuple(history),
        tools=tools_of(prompt),
        effort=sampling.effort,
    )
    if (tuned := tuned_request(prompt)) is None:
        return request
    # The cache tells 0 from 0.0, and holds the run's replies as sample 0.
    as_run = tuned.model_dump(exclude={"columns"})
    return replace(request, temperature=sampling.temperature, sample=trial - 1, **as_run)
