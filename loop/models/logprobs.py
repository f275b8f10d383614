"""Label probabilities from the log-probabilities of a reply's tokens.

Wherever the reply spells out a label, each other token that the server lists would have led to
another label, or to none. A label that no listed token leads to gets 0.
"""

import json
import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from loop.models.messages import AskedAxis, LabelProbabilities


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
