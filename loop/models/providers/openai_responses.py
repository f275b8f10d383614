"""Parses a reply of OpenAI's Responses API, which only a task's own request is sent to."""

from typing import Any

from pydantic import BaseModel, ValidationError

from loop.models.logprobs import tokens_of
from loop.models.messages import ToolCall
from loop.models.providers.transport import Count, json_or_text
from loop.models.replies import Received
from loop.runlog.usage import Usage


class _InputDetails(BaseModel):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0


class _ResponseUsage(BaseModel):
    input_tokens: Count
    output_tokens: Count = 0
    input_tokens_details: _InputDetails | None = None


class _Part(BaseModel):
    type: str
    text: str = ""
    logprobs: Any = None


class _Item(BaseModel):
    type: str
    content: list[_Part] | None = None
    name: str = ""
    arguments: str = ""


class _Response(BaseModel):
    status: str
    output: list[_Item]
    incomplete_details: dict[str, str] | None = None
    usage: _ResponseUsage | None = None


def parse_response(body: Any) -> Received:
    try:
        response = _Response.model_validate(body)
    except ValidationError:
        return Received(None, error=body.get("error") if isinstance(body, dict) else None)
    messages = [item for item in response.output if item.type == "message"]
    parts = [part for item in messages for part in item.content or ()]
    reason = (response.incomplete_details or {}).get("reason", response.status)
    return Received(
        _usage(response.usage) if response.usage else None,
        "refusal" if any(part.type == "refusal" for part in parts) else reason,
        text="".join(part.text for part in parts),
        tool_calls=tuple(
            ToolCall(item.name, json_or_text(item.arguments))
            for item in response.output
            if item.type == "function_call"
        ),
        error=body.get("error"),
        model=body.get("model"),
        tokens=[token for part in parts for token in tokens_of(part.logprobs)],
    )


def _usage(counts: _ResponseUsage) -> Usage:
    details = counts.input_tokens_details or _InputDetails()
    cached = details.cached_tokens + details.cache_write_tokens
    return Usage(
        calls=1,
        input_tokens=max(0, counts.input_tokens - cached),
        output_tokens=counts.output_tokens,
        cache_read_tokens=details.cached_tokens,
        cache_write_tokens=details.cache_write_tokens,
    )
