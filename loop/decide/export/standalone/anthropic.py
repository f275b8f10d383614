"""Sends a request to Claude."""

import functools
from typing import Any

import anthropic


@functools.cache
def _client() -> anthropic.Anthropic:
    return anthropic.Anthropic()


def send(body: dict[str, Any]) -> tuple[str, str]:
    """The reply's text, and why it ended."""
    reply: Any = _client().post("/v1/messages", body=body, cast_to=object)
    text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
    return text, reply["stop_reason"]
