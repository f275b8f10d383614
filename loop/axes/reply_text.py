"""Finds the answer in a reply as models write them: after thinking, in a fence, among prose."""

import json
import re
from typing import Any

from loop.axes.axis import Axis
from loop.metrics.counts import Value

# Each failed start costs a pass over the reply.
_MOST_FALSE_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)  # Models leave line breaks in their strings.
_THINKING_END = re.compile(r"</think(?:ing)?>")
_THINKING_START = re.compile(r"\s*<think(?:ing)?>")
_OBJECT_OR_THINKING_END = re.compile(rf"\{{|{_THINKING_END.pattern}")
_FENCE = re.compile(r"^[ \t]*```\w*$|```", re.MULTILINE)


def after_thinking(reply: str) -> str:
    """Some chat templates open the thinking themselves, so only its end is in the reply."""
    answer = _THINKING_END.split(reply)[-1]
    return "" if _THINKING_START.match(answer) else answer


def json_objects(reply: str) -> list[dict[str, Any]]:
    """The outermost objects that follow any thinking, in order."""
    found: list[dict[str, Any]] = []
    is_thinking = bool(_THINKING_START.match(reply))
    at = false_starts = 0
    while (mark := _OBJECT_OR_THINKING_END.search(reply, at)) and false_starts < _MOST_FALSE_STARTS:
        if mark[0] != "{":
            found, is_thinking, at = [], False, mark.end()
            continue
        try:
            value, at = _DECODER.raw_decode(reply, mark.start())
            found.append(value)
        except json.JSONDecodeError as error:
            # Objects inside a broken one are not answers of their own.
            false_starts, at = false_starts + 1, max(mark.end(), error.pos)
        except (ValueError, RecursionError):
            return []
    return [] if is_thinking else list(filter(_is_text, found))


def json_object(reply: str) -> dict[str, Any] | None:
    """The last one, since what comes before it is an example or a draft."""
    return next(reversed(json_objects(reply)), None)


def at_path(value: Any, path: str) -> Any:
    """`result.verdict`, or `items.0.label`. A key that holds a dot is found whole."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        inner = value[int(step)]
    else:
        inner = value.get(step) if isinstance(value, dict) else None
    return at_path(inner, rest) if rest else inner


def bare_answer(reply: str, axis: Axis) -> Value | None:
    """A label that is the whole reply, or stands alone on its first or last line.

    A label inside a sentence is not read: "this is not about billing" names one too.
    """
    text = _FENCE.sub("", after_thinking(reply)).strip()
    if not text or text.startswith("{") or not _is_text(text):
        return None
    if (whole := _stated(text, axis)) is not None:
        return whole
    lines = text.split("\n")
    alone = [found for line in lines if line.strip() and (found := _stated(line, axis)) is not None]
    at_an_end = any(_stated(line, axis) is not None for line in (lines[0], lines[-1]))
    return alone[0] if at_an_end and all(found == alone[0] for found in alone) else None


def _stated(text: str, axis: Axis) -> Value | None:
    nouns = rf"labels?|answer|category|class|classification|{re.escape(axis.name)}"
    lead_in = rf"^\W{{0,8}}(?:the |my )?(?:final |correct )?(?:{nouns})\W{{0,4}}?(?: is:?|[:=])"
    plain = axis.read(text)
    if plain is None and (rest := re.sub(lead_in, "", text, flags=re.IGNORECASE)).strip():
        return axis.read(rest)
    return plain


def _is_text(value: Any) -> bool:
    """Half a surrogate pair is not."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except (UnicodeEncodeError, RecursionError):
        return False
    return True
