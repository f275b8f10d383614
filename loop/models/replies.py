"""Label probabilities from the log-probabilities of a reply's tokens.

Wherever the reply spells out a label, each other token that the server lists would have led to
another label, or to none. A label that no listed token leads to gets 0.

Decides what a reply is: the model's answer, its own non-answer, or a failure of the service.

A provider only takes its server's format apart. What the parts amount to is settled here.

Writes labels as the JSON that the parser reads, for an example or a model without text.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from loop.errors import LoopError
from loop.models.failures import ServiceFault, failure_of, quotable, read_error
from loop.models.messages import AskedAxis, Finish, LabelProbabilities, Reply, Request, ToolCall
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


class Token(NamedTuple):
    text: str
    logprob: float
    alternatives: dict[str, float]


class _Listed(BaseModel):
    token: str
    logprob: float = Field(le=1e-3)
    top_logprobs: list["_Listed"] | None = None


def tokens_of(listed: object) -> list[Token]:
    """From OpenAI's form. Empty where a server sent none, or sent something else."""
    try:
        tokens = _TOKENS.validate_python(listed)
    except ValidationError:
        return []
    return [
        Token(each.token, each.logprob, {top.token: top.logprob for top in each.top_logprobs or ()})
        for each in tokens
    ]


_TOKENS = TypeAdapter(list[_Listed])


def label_probabilities(tokens: Sequence[Token], axes: Sequence[AskedAxis]) -> LabelProbabilities:
    """For the axes of one label a row. A list says nothing of the labels that it leaves out."""
    text, found = "".join(token.text for token in tokens), {}
    for axis in axes:
        start = None if axis.several else _label_start(text, axis, is_primary=axis is axes[0])
        masses = {} if start is None else _masses(tokens, start, axis.labels)
        if total := sum(masses.values()):
            found[axis.name] = {label: mass / total for label, mass in masses.items()}
    return found


def _label_start(text: str, axis: AskedAxis, *, is_primary: bool) -> int | None:
    key = re.escape(json.dumps(axis.path[-1], ensure_ascii=False))
    if fields := [*re.finditer(rf'{key}\s*:\s*"?', text)]:
        return fields[-1].end()
    if not is_primary:
        return None
    longest_first = sorted(axis.labels, key=len, reverse=True)
    mentions = [*re.finditer(rf"(?<!\w)({'|'.join(map(re.escape, longest_first))})", text, re.I)]
    # In prose that names two labels, there is no telling where the decision was made.
    return mentions[0].start() if len({each[0].lower() for each in mentions}) == 1 else None


def _masses(tokens: Sequence[Token], start: int, labels: Sequence[str]) -> dict[str, float]:
    masses, spelled, reached = dict.fromkeys(labels, 0.0), "", 1.0
    for token, end in zip(tokens, accumulate(len(each.text) for each in tokens), strict=True):
        if end <= start:
            continue
        # The label's first token may begin with what comes before it, such as a quotation mark.
        lead = token.text[: max(0, start - (end - len(token.text)))]
        for other, logprob in token.alternatives.items():
            if other != token.text and other.startswith(lead) and other != lead:
                _share(masses, spelled + other[len(lead) :], reached * math.exp(logprob))
        spelled += token.text[len(lead) :]
        reached *= math.exp(token.logprob)
        if len(_leading_to(spelled, labels)) <= 1:
            break
    _share(masses, spelled or "\0", reached)
    return masses


def _share(masses: dict[str, float], spelled: str, mass: float) -> None:
    """Labels that a token not taken does not tell apart get equal parts of it."""
    labels = _leading_to(spelled, list(masses))
    for label in labels:
        masses[label] += mass / len(labels)


def _leading_to(spelled: str, labels: Sequence[str]) -> list[str]:
    spelled = spelled.lower()
    if unfinished := [label for label in labels if label.lower().startswith(spelled)]:
        return unfinished
    ended = [
        label
        for label in labels
        if spelled.startswith(label.lower()) and not re.match(r"\w", spelled[len(label) :])
    ]
    return sorted(ended, key=len)[-1:]


@dataclass(frozen=True)
class Received:
    """The parts of a body that came with HTTP 200."""

    usage: Usage | None
    reason: str | None = None
    """Why the model stopped, in the server's word."""
    text: str = ""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    error: Any = None
    cost: float | None = None
    """Dollars, where the server says what it charged."""
    model: Any = None
    probabilities: LabelProbabilities = field(default_factory=dict)
    tokens: Sequence[Token] = ()
    """With their log-probabilities, where the server sent those."""


def reply_of(received: Received, request: Request | None = None) -> Reply:
    """Raises unless the model itself ended the reply, for a reason that is known here."""
    # Gemini writes a reason after the word, as in `content_filter: PROHIBITED_CONTENT`.
    finish = FINISHES.get((received.reason or "").partition(":")[0].lower())
    if received.error or finish is None:
        raise _failure(received)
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
    from_tokens = label_probabilities(received.tokens, request.axes if request else ())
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
        probabilities=received.probabilities or from_tokens,
    )


def is_empty_or_off_schema(reply: Reply, request: Request) -> bool:
    """Nothing that fits where a schema was asked for: a server's lapse, or else the model's."""
    nothing = not reply.text.strip() and not reply.tool_calls
    is_blank = nothing and reply.finish == "complete" and request.schema is not None
    return is_blank or reply.finish == "off_schema"


def _failure(received: Received) -> Exception:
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
    """`None` if they cannot be stored as JSON."""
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
    """An object with each value at its path."""
    root: dict[str, Any] = {}
    for (*outer, last), value in values.items():
        holder = root
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = value
    return json.dumps(root, ensure_ascii=False)
