"""Sends a request to OpenAI, or to a server like it."""

import functools
import os
from typing import Any

import openai


@functools.cache
def _client() -> openai.OpenAI:
    return openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")


def send(body: dict[str, Any]) -> tuple[str, list[Any], str]:
    """The reply's text, the arguments of its tool calls, and why it ended."""
    if "messages" not in body:
        return _respond(body)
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
    calls = [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    return text, calls, "refusal" if message.get("refusal") else choice["finish_reason"]


def _respond(body: dict[str, Any]) -> tuple[str, list[Any], str]:
    reply: Any = _client().post("/responses", body=body, cast_to=object)
    output = reply["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    calls = [item["arguments"] for item in output if item["type"] == "function_call"]
    reason = (reply.get("incomplete_details") or {}).get("reason", reply["status"])
    is_refusal = any(part["type"] == "refusal" for part in parts)
    return (
        "".join(part.get("text", "") for part in parts),
        calls,
        "refusal" if is_refusal else reason,
    )
