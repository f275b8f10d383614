"""What a server sends: each provider's replies, and errors."""

import json
from contextlib import suppress
from pathlib import Path

from fuzz.target import Target, as_text
from loop.errors import LoopError
from loop.models.failures import ServiceFault, failure_of
from loop.models.replies import reply_of

_MESSAGE = {
    "content": [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": '{"topic": "billing"}'},
        {"type": "tool_use", "name": "find", "input": {"for": ["x"]}},
    ],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 9, "output_tokens": 4, "cache_read_input_tokens": None},
}
_CHOICE = {
    "content": '{"topic": "billing"} https://user:word@host/',
    "reasoning_content": '{"topic": "login"}',
    "refusal": None,
    "tool_calls": [{"function": {"name": "find", "arguments": '{"for": ["x"]}'}}],
}
_COMPLETION = {
    "choices": [{"message": _CHOICE, "finish_reason": "stop", "error": None}],
    "usage": {
        **{"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13, "cost": 0.01},
        "prompt_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 1},
    },
}
_ERROR = {"error": {"code": 403, "message": "the model was flagged", "metadata": {"raw": "{}"}}}


def _bodies() -> list[bytes]:
    return [json.dumps(body).encode() for body in (_COMPLETION, _MESSAGE, _ERROR, [_ERROR])]


def _read_body(content: bytes, _: Path) -> None:
    from loop.models.providers import claude, openai_compatible
    from loop.models.providers.transport import json_or_text

    body = json_or_text(as_text(content))
    for provider in (claude, openai_compatible):
        with suppress(ServiceFault, LoopError):
            reply = reply_of(provider.parse_response(body))
            # The cache and the log must be able to hold it.
            calls = [vars(call) for call in reply.tool_calls]
            json.dumps([reply.text, calls], ensure_ascii=False, allow_nan=False).encode()
    for status in (400, 429):
        str(failure_of(status, body, {"retry-after": as_text(content[-8:])})).encode()


TARGETS = {"server-reply": Target(_bodies, _read_body)}
