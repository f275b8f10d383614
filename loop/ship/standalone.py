"""Source that `export --format python` copies into the module that it writes.

A provider with a sender here needs only its own SDK there. A sender's `send` returns the reply's
text, the arguments of its tool calls, and the reason why it ended.
"""

import os
from typing import Any


class AnthropicSender:
    """Sends a request to Claude."""

    def __init__(self) -> None:
        import anthropic

        self._client = anthropic.Anthropic()

    def send(self, body: dict[str, Any]) -> tuple[str, list[Any], str]:
        # The SDK's version of the API rejects these settings, and an older one takes them.
        is_older = body.keys() & {"temperature", "top_p", "top_k"}
        headers = {"anthropic-version": "2023-06-01"} if is_older else {}
        reply: Any = self._client.post(
            "/v1/messages", body=body, cast_to=object, options={"headers": headers}
        )
        text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        calls = [block["input"] for block in reply["content"] if block["type"] == "tool_use"]
        return text, calls, reply["stop_reason"]


class OpenAISender:
    """Sends a request to OpenAI, or to a server like it."""

    def __init__(self) -> None:
        import openai

        self._client = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")

    def send(self, body: dict[str, Any]) -> tuple[str, list[Any], str]:
        return self._chat(body) if "messages" in body else self._respond(body)

    def _chat(self, body: dict[str, Any]) -> tuple[str, list[Any], str]:
        reply: Any = self._client.post("/chat/completions", body=body, cast_to=object)
        choice = reply["choices"][0]
        message = choice.get("message") or {}
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text if part.get("type") == "text")
        # LM Studio leaves a thinking model's JSON among its thoughts.
        thoughts = str(message.get("reasoning_content") or message.get("reasoning") or "").strip()
        if not text.strip() and thoughts.startswith("{") and choice["finish_reason"] == "stop":
            text = thoughts
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [each["arguments"] for each in functions or [message.get("function_call")] if each]
        return text, calls, "refusal" if message.get("refusal") else choice["finish_reason"]

    def _respond(self, body: dict[str, Any]) -> tuple[str, list[Any], str]:
        reply: Any = self._client.post("/responses", body=body, cast_to=object)
        output = [item for item in reply["output"] if item.get("phase") != "commentary"]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        calls = [item["arguments"] for item in output if item["type"] == "function_call"]
        reason = (reply.get("incomplete_details") or {}).get("reason", reply["status"])
        is_refusal = any(part["type"] == "refusal" for part in parts)
        text = "".join(part.get("text", "") for part in parts)
        return text, calls, "refusal" if is_refusal else reason


SENDERS: dict[str, type] = {"anthropic": AnthropicSender, "openai": OpenAISender}
