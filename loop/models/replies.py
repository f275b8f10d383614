"""Decides what a reply is: the model's answer, its own non-answer, or a failure of the service.

A provider only takes its server's format apart. What the parts amount to is settled here.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loop.errors import LoopError
from loop.models.failures import ServiceFault, failure_of, quotable, read_error
from loop.models.messages import Finish, LabelProbabilities, Reply, Request, ToolCall
from loop.models.token_probabilities import Token, label_probabilities
from loop.placeholders import as_text
from loop.redaction import redact
from loop.runlog.setup import Usage

FINISHES: dict[str, Finish] = {
    **dict.fromkeys(
        ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "completed"), "complete"
    ),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "complete"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "max_output_tokens"), "truncated"),
    **dict.fromkeys(("refusal", "content_filter", "safety", "recitation"), "refused"),
    "model_context_window_exceeded": "too_long",
    "schema_enforcement_failed": "off_schema",
}
_KEPT_THINKING = 2000
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Received:
    """The parts of a reply that came with HTTP 200."""

    usage: Usage | None
    reason: str | None = None
    """This is why the model stopped, in the server's word."""
    text: str = ""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    error: Any = None
    cost: float | None = None
    """This is in dollars, where the server says what it charged."""
    model: Any = None
    probabilities: LabelProbabilities = field(default_factory=dict)
    tokens: Sequence[Token] = ()
    """These are the reply's tokens, where the server sent their log-probabilities."""


def reply_of(received: Received, request: Request | None = None) -> Reply:
    """Makes a reply of its parts. Raises unless the model ended it, for a reason known here."""
    # Gemini writes a reason after the word, as in `content_filter: PROHIBITED_CONTENT`.
    finish = FINISHES.get((received.reason or "").partition(":")[0].lower())
    if received.error or finish is None:
        raise failure_in(received)
    if received.usage is None:
        raise LoopError("the server reports no token usage, so no budget could be kept")
    text, public = received.text, request.input_text if request else ""
    # LM Studio applies the schema to a model's thinking, and leaves the answer there.
    if finish == "complete" and not text.strip() and _is_json_object(received.thinking):
        text = received.thinking
    calls = _redacted_calls(received.tool_calls, public)
    if calls is None or _HALF_A_PAIR.search(text):
        finish, text = "garbled", _HALF_A_PAIR.sub("\ufffd", text)
    text = redact(text, public=public)
    probabilities = received.probabilities
    if received.tokens and request and request.read:
        answer = "\n".join(as_text(call.arguments) for call in calls or ()) or text
        read = partial(request.read, finish=finish)
        probabilities = label_probabilities(received.tokens, answer, request.axes, read)
    served = quotable(received.model) if isinstance(received.model, str) else None
    return Reply(
        text,
        finish,
        received.usage,
        cost=received.cost,
        tool_calls=calls or (),
        served_model=served or None,
        reasoning=_HALF_A_PAIR.sub(
            "\ufffd", redact(received.thinking[-_KEPT_THINKING:], public=public)
        ),
        probabilities=probabilities,
    )


def is_empty_or_off_schema(reply: Reply, request: Request) -> bool:
    """Says whether a request with a schema got nothing to fit it, as in a server's lapse."""
    nothing = not reply.text.strip() and not reply.tool_calls
    is_blank = nothing and reply.finish == "complete" and request.schema is not None
    return is_blank or reply.finish == "off_schema"


def failure_in(received: Received) -> Exception:
    """Returns the exception for a reply that came with HTTP 200 but holds no answer."""
    error, failure = received.error, None
    # OpenRouter sends an error that came after its headers with the status as its code.
    if isinstance(error, dict) and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        failure = failure_of(int(error["code"]), error, {})
    if failure is None or received.usage:
        ending = f"the reply ended with {received.reason!r}"
        if not received.reason:
            ending = "the reply is unfinished, or not in the API's format"
        reason = read_error(error)[0] if error else ending
        failure = ServiceFault(f"a failure sent as HTTP 200: {reason}")
        failure.usage, failure.cost = received.usage or Usage(), received.cost
    return failure


def _redacted_calls(calls: tuple[ToolCall, ...], public: str) -> tuple[ToolCall, ...] | None:
    """Returns the tool calls without secrets, or `None` if they cannot be stored as JSON."""
    if not calls:
        return ()
    try:
        written = json.dumps([vars(call) for call in calls], ensure_ascii=False, allow_nan=False)
        read_back = json.loads(redact(written, public=public).encode())
    except (ValueError, RecursionError):
        return None
    return tuple(ToolCall(**call) for call in read_back)


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def json_reply(values: Mapping[tuple[str, ...], Any]) -> str:
    """Writes a JSON object with each value at its path, for an example or a model without text."""
    root: dict[str, Any] = {}
    for (*outer, last), value in values.items():
        holder = root
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = value
    return json.dumps(root, ensure_ascii=False)
