"""Sends a request to Claude."""

import functools
from typing import Any

import anthropic


@functools.cache
def _client() -> anthropic.Anthropic:
    return anthropic.Anthropic()


def send(body: dict[str, Any]) -> tuple[str, list[Any], str]:
    """The reply's text, the arguments of its tool calls, and why it ended."""
    reply: Any = _client().post("/v1/messages", body=body, cast_to=object)
    text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
    calls = [block["input"] for block in reply["content"] if block["type"] == "tool_use"]
    return text, calls, reply["stop_reason"]
