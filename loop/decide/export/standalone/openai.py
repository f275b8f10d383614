"""Sends a request to OpenAI, or to a server like it."""

import functools
import os
from typing import Any

import openai


@functools.cache
def _client() -> openai.OpenAI:
    return openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")


def send(body: dict[str, Any]) -> tuple[str, str]:
    """The reply's text, and why it ended."""
    reply: Any = _client().post("/chat/completions", body=body, cast_to=object)
    choice = reply["choices"][0]
    message = choice.get("message") or {}
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text if part.get("type") == "text")
    # LM Studio leaves a thinking model's JSON among its thoughts.
    thoughts = str(message.get("reasoning_content") or message.get("reasoning") or "").strip()
    if not text.strip() and thoughts.startswith("{") and choice["finish_reason"] == "stop":
        text = thoughts
    return text, "refusal" if message.get("refusal") else choice["finish_reason"]
