"""Works out the labels' probabilities from the log-probabilities of a reply's tokens.

At the place where the reply gives its answer, each other token that the server lists would have
led to another label, or to none. Tokens are compared as bytes, since one may hold only a part of a
character. Where the server's list does not settle the matter, there are no probabilities.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from loop.models.messages import AskedAxis, LabelProbabilities

# A model may put these before a label without having chosen one.
_DECORATION = b" \t\r\n\"'`*_$([{<"
_LOST_BYTES = "\N{REPLACEMENT CHARACTER}".encode()
_TOOL_ARGUMENTS = re.compile(rb'"name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)"\s*:')
# Each mention of the label costs a parse of the reply, so only this many are tried at each end.
_MOST_MENTIONS = 20
# These are shares of the probability that was traced to a label.
_MOST_UNREADABLE = 0.01
_MOST_UNLISTED = 0.5
_CERTAIN = 0.999
_CASINGS = (str, str.lower, str.capitalize, str.title, str.upper)

Reader = Callable[[str], Mapping[str, object]]
_Spellings = Mapping[str, frozenset[bytes]]


class Token(NamedTuple):
    """A token of the reply, with the likeliest tokens at its position. Those may include itself."""

    text: bytes
    chance: float
    alternatives: Sequence[tuple[bytes, float]]


class _Listed(BaseModel):
    token: str
    logprob: float = Field(le=1e-3)
    own_bytes: list[Annotated[int, Field(ge=0, le=255)]] | None = Field(None, alias="bytes")
    top_logprobs: list["_Listed"] | None = None

    def pair(self) -> tuple[bytes, float]:
        text = bytes(self.own_bytes or ()) or self.token.encode(errors="replace")
        return text, math.exp(self.logprob)


_TOKENS = TypeAdapter(list[_Listed])


def tokens_of(listed: object) -> list[Token]:
    """Reads tokens in OpenAI's form. There are none if a server sent something else."""
    try:
        tokens = _TOKENS.validate_python(listed)
    except ValidationError:
        return []
    return [Token(*each.pair(), [x.pair() for x in each.top_logprobs or ()]) for each in tokens]


def label_probabilities(
    tokens: Sequence[Token], reply: str, axes: Sequence[AskedAxis], read: Reader
) -> LabelProbabilities:
    """Returns the probabilities for each axis that the reply answers with one label.

    `read` gives the answers in a text, by axis. An axis maps to `{}` if its probabilities could
    not be traced. A list of labels has none, since it says nothing of those that it leaves out.
    """
    text, answers, found = b"".join(token.text for token in tokens), read(reply), {}
    for axis in axes:
        if isinstance(answer := answers.get(axis.name), str):
            place = _place_of_answer(text, axis, answer, read)
            found[axis.name] = _trace(tokens, *place, axis.labels, answer) if place else {}
    return found


def _place_of_answer(
    text: bytes, axis: AskedAxis, answer: str, read: Reader
) -> tuple[int, int] | None:
    """Finds the one mention of the label that would change the reply's answer if it changed.

    The parser thus decides where the answer is, whatever the format of the reply.
    """
    call = _TOOL_ARGUMENTS.search(text)
    begin = call.end() if call else 0  # A server may list the tokens that wrap a tool's arguments.

    def answer_in(candidate: bytes) -> object:
        return read(candidate[begin:].decode(errors="replace")).get(axis.name)

    rival = next((label for label in axis.labels if label != answer), None)
    if rival is None or answer_in(text) != answer:
        return None
    spellings = sorted(_spellings(answer, _CASINGS), key=len, reverse=True)
    pattern = rb"(?<![a-z0-9])(?:%b)(?![a-z0-9])" % b"|".join(map(re.escape, spellings))
    mentions = [match.span() for match in re.finditer(pattern, text.lower())]
    outcomes = {
        (start, end): answer_in(text[:start] + rival.encode() + text[end:])
        for start, end in {*mentions[:_MOST_MENTIONS], *mentions[-_MOST_MENTIONS:]}
    }
    places = [place for place, outcome in outcomes.items() if outcome != answer]
    if len(places) > 1:  # The label may also be the name of its field.
        places = [place for place in places if outcomes[place] == rival]
    return places[0] if len(places) == 1 else None


def _trace(
    tokens: Sequence[Token], start: int, end: int, labels: Sequence[str], answer: str
) -> dict[str, float]:
    """Follows the tokens that spell the answer, and credits each turning to the label it leads to.

    The answer is at `start:end` of the tokens' bytes. Returns `{}` if too much stays unknown.
    """
    text = b"".join(token.text for token in tokens).lower()
    # A part of a character can begin one label as it is, and another in capitals. The model would
    # more likely have written them all in the case in which it wrote the answer.
    casing = next(each for each in _CASINGS if text[start:end] in _spellings(answer, (each,)))
    usual = {label: _spellings(label, (casing,)) for label in labels}
    possible = {label: _spellings(label, _CASINGS) for label in labels}
    # The choice can be made a token early, where one token holds a quotation mark and a label.
    lead_end = len(text[:start].rstrip(_DECORATION))
    masses, reached = dict.fromkeys(labels, 0.0), 1.0
    unreadable = unlisted = 0.0
    offsets = accumulate((len(token.text) for token in tokens), initial=0)
    for token, at in zip(tokens, offsets, strict=False):
        after, spelled = at + len(token.text), text[start:at]
        if after < lead_end:
            continue
        rivals = set(_begun_by(spelled, possible)) - {answer}
        if at > end or not rivals:
            break
        is_in_label = at >= start or after > start
        if is_in_label and not _is_accounted_for(token):
            return {}
        may_end = any(spelled in spellings for spellings in usual.values())
        lead, followed = text[at:lead_end], 0.0
        for other, chance in token.alternatives:
            if other.lower() == token.text.lower():
                followed += chance
            elif _LOST_BYTES in other or not (other or may_end):
                unreadable += reached * chance if is_in_label else 0
            else:
                # After a whole label, a token without text ends the reply.
                written = (text[:at] + (other or b"\n").lower())[min(at, lead_end) :]
                found = (_leads_to(written, lead, x, lead_end < start) for x in (usual, possible))
                led_to = next(filter(None, found), [])
                for label in led_to:  # Nothing tells these apart, so they get equal parts.
                    masses[label] += reached * chance / len(led_to)
        if is_in_label and token.alternatives:
            chances = [chance for _, chance in token.alternatives]
            rest = 1 - sum(chances) - (0 if followed else token.chance)
            unseen = sum(not masses[label] for label in rivals)
            unlisted += reached * max(0, min(rest, unseen * min(chances)))
        reached *= max(followed, token.chance)
    masses[answer] += reached
    total = sum(masses.values())
    if not reached or unreadable > _MOST_UNREADABLE * total or unlisted > _MOST_UNLISTED * total:
        return {}
    return {label: mass / total for label, mass in masses.items()}


def _is_accounted_for(token: Token) -> bool:
    """Says whether the server lists the choices that the model had in place of this very token.

    Some list none. llama.cpp joins the pieces of a character into one token, and gives it the
    probability and the alternatives of the last piece alone.
    """
    others = [(text, chance) for text, chance in token.alternatives if text != token.text]
    if not others:
        return token.chance >= _CERTAIN and bool(token.text)
    if len(others) < len(token.alternatives):
        return bool(token.text)
    is_last_piece = any(
        chance == token.chance and token.text.endswith(text) for text, chance in others
    )
    continues_a_character = [bool(text) and 0x80 <= text[0] < 0xC0 for text, _ in others]
    starts_a_character = not token.text or not 0x80 <= token.text[0] < 0xC0
    return not is_last_piece and not (starts_a_character and any(continues_a_character))


def _leads_to(written: bytes, lead: bytes, labels: _Spellings, has_gap: bool) -> list[str]:
    """Returns the labels that a reply could give if it went on with `written`.

    That must first repeat `lead`, the end of what comes before the label, such as a field's name.
    """
    if not written.startswith(lead):
        return []
    rest = written[len(lead) :]
    decoration = len(rest) - len(rest.lstrip(_DECORATION))
    if lead[-1:].isalnum() and has_gap and not decoration:
        return []
    # A label may itself begin with a mark, so the marks are dropped one at a time.
    for spelled in filter(None, (rest[at:] for at in range(decoration + 1))):
        begun = _begun_by(spelled, labels)
        # A tokenizer would hardly spell "not" as "no" and "t", so that token is the label "no".
        if spelled[-1:].isalpha() and any(spelled in labels[label] for label in begun):
            return [x for x in begun if any(_starts_with_word(y, spelled) for y in labels[x])]
        ended = [(len(y), x) for x in labels for y in labels[x] if _starts_with_word(spelled, y)]
        if begun or ended:
            return begun or [max(ended)[1]]
    return []


def _begun_by(spelled: bytes, labels: _Spellings) -> list[str]:
    return [x for x, spellings in labels.items() if any(y.startswith(spelled) for y in spellings)]


def _starts_with_word(text: bytes, word: bytes) -> bool:
    """Says whether a text starts with a word, and does not go on with a letter or a digit."""
    return text.startswith(word) and not text[len(word) :].decode(errors="ignore")[:1].isalnum()


@lru_cache(maxsize=8192)
def _spellings(label: str, casings: tuple[Callable[[str], str], ...]) -> frozenset[bytes]:
    """Returns the ways in which a reply may write a label, with ASCII letters in lower case."""
    separated = {label, *(re.sub(r"(?<=\w)[ _-](?=\w)", mark, label) for mark in " _-")}
    plain = {casing(text) for text in separated for casing in casings}
    escaped = {json.dumps(x)[1:-1] for x in plain}
    escaped |= {json.dumps(x, ensure_ascii=False)[1:-1] for x in plain}
    return frozenset(text.encode().lower() for text in plain | escaped)
