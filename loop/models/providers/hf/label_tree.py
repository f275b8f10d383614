"""Turns conversations and labels into tokens, with all the labels in one tree.

A model is run on the tree's inner nodes, and a label's probability is the product of the
probabilities of the edges on the way to it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from loop.errors import LoopError
from loop.models.messages import LabelProbabilities

Message = dict[str, str]
Tokens = tuple[int, ...]

# Some templates write today's date into the system text. This takes the place of their clock.
_FIXED_DAY = date(2026, 1, 1)
_FIXED_CLOCK = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f".replace('%{x}', '{_FIXED_DAY.strftime('%' + x)}')" for x in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}"
)
_QUESTION, _ANSWER = "A question?", "An answer"
_OPEN_THOUGHT = re.compile(r"[<\[][\w:]*(think|thought|reason)\w*[>\]]\s*$", re.IGNORECASE)
# A tokenizer may join a label's last mark with its closing quote, and that with what follows.
_ENDINGS = ('"', '",', '"}', '"\n', '"}\n')


class Chat:
    """A model's chat template, which gives the same tokens from one day to the next."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = _FIXED_CLOCK + tokenizer.get_chat_template()
        question = [{"role": "user", "content": _QUESTION}]
        # The templates of some models that also read images drop a message that is a plain string.
        self._takes_parts = False
        self._takes_parts = _QUESTION not in self._rendered(question, add_generation_prompt=True)
        self.prompted = self._rendered(question, add_generation_prompt=True)
        """A sample conversation, up to where the model would begin to write."""
        self.answering = self.prompted
        """The same conversation, up to where the model's answer would begin."""
        answered = self._rendered([*question, {"role": "assistant", "content": _ANSWER}])
        asked, _, generation_prompt = self.prompted.rpartition(_QUESTION)
        opening, has_answer, _ = answered.rpartition(_QUESTION)[2].partition(_ANSWER)
        opens_thought = bool(_OPEN_THOUGHT.search(generation_prompt))
        # A generation prompt that goes on to close an empty thought is already at the answer.
        if has_answer and (opens_thought or not generation_prompt.startswith(opening)):
            self.answering = asked + _QUESTION + opening
        skipped = self.answering.removeprefix(self.prompted).strip()
        self.always_thinks = opens_thought or bool(skipped and "think" not in skipped)

    def tokens(self, messages: Sequence[Message]) -> Tokens:
        """Encode a conversation for a reply. A special token that a row spells out stays text."""
        try:
            return tuple(
                self._applied(
                    messages,
                    add_generation_prompt=True,
                    sanitize_control_tokens=True,
                    return_dict=False,
                )
            )
        except TemplateError as error:
            if messages[0]["role"] != "system":
                raise LoopError(f"the model's chat template refuses the request: {error}") from None
        # Some templates have no system role.
        system, first, *rest = messages
        joined = f"{system['content']}\n\n{first['content']}"
        return self.tokens([first | {"content": joined}, *rest])

    def continuations(self, texts: Sequence[str]) -> tuple[int, list[Tokens]]:
        """Encode texts that go on from `prompted` or `answering`, as endings for any conversation.

        Returns how many of the conversation's last tokens they replace, and the tokens of each.
        """
        encoded = self._tokenizer([self.prompted, *texts], add_special_tokens=False)["input_ids"]
        kept = shared_length(encoded)
        return len(encoded[0]) - kept, [tuple(tokens[kept:]) for tokens in encoded[1:]]

    def _rendered(self, messages: Sequence[Message], **options: bool) -> str:
        """Return the conversation as text, which is empty if the template refuses it."""
        try:
            return str(self._applied(messages, tokenize=False, **options))
        except (TemplateError, TypeError):
            return ""

    def _applied(self, messages: Sequence[Any], **options: bool) -> Any:
        if self._takes_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        return self._tokenizer.apply_chat_template(
            messages, chat_template=self._template, enable_thinking=False, **options
        )


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """Return the length of the start that all the sequences share."""
    differing = (at for at, own in enumerate(zip(*sequences, strict=False)) if len(set(own)) > 1)
    return next(differing, min(map(len, sequences)))


class Choice(NamedTuple):
    """One decision: among an axis's labels or, on a multi-label axis, for or against one."""

    axis: str
    label: str | None
    spellings: dict[str, list[str]]
    """For each option, the ways in which a reply that gives it may begin."""


def choices_of(axes: Sequence[dict[str, Any]], *, whole: bool = False) -> list[Choice]:
    """List the decisions of a reply. `axes` have the fields of `AskedAxis`."""
    choices = []
    for axis in axes:
        opening = "".join(f"{{{_json(key)}: " for key in axis["path"])
        labels = {label: _json(label)[:-1] for label in axis["labels"]}
        if axis["several"]:
            for label in labels:
                options = {x: [f"{opening}{{{_json(label)}: {x}"] for x in ("true", "false")}
                choices.append(Choice(axis["name"], label, options))
            continue
        spellings = {}
        for label, start in labels.items():
            is_closed = not whole or sum(other.startswith(start) for other in labels.values()) > 1
            spellings[label] = [opening + start + end for end in (_ENDINGS if is_closed else [""])]
        choices.append(Choice(axis["name"], None, spellings))
    return choices


class LabelTree:
    """The tokens that a model must read and score to make some choices.

    The probabilities are those of constrained decoding. Where the options' tokens part ways, the
    model chooses among those tokens alone, and nothing is scored once a single option is left.
    With `whole`, an option has the likelihood of its whole spelling, as in logs of version 0.2.
    """

    def __init__(self, chat: Chat, choices: Sequence[Choice], *, whole: bool = False) -> None:
        self._choices, self._is_whole = choices, whole
        texts = [text for each in choices for own in each.spellings.values() for text in own]
        before = chat.prompted if whole else chat.answering
        self.taken_back, encoded = chat.continuations([before + text for text in texts])
        by_text = dict(zip(texts, encoded, strict=True))
        self._edges: dict[Tokens, int] = {}
        self._options = [self._add(choice, by_text) for choice in choices]
        self.edges = [(edge[:-1], edge[-1]) for edge in self._edges]
        """The tokens that are scored, each after the path that leads to it."""
        self.forks = list(dict.fromkeys(path for path, _ in self.edges)) or [()]
        """The paths after which the model's output is read."""
        starts = (fork[:length] for fork in self.forks for length in range(1, len(fork) + 1))
        self.paths = list(dict.fromkeys(starts))
        """The paths whose last tokens are the model's input. Parents come first."""
        inner = {path[:-1] for path in self.paths}
        self.leaves = sorted((path for path in self.paths if path not in inner), key=len) or [()]
        self.depth = len(self.leaves[-1])
        self.vocabulary = None if whole else sorted({token for _, token in self.edges}) or [0]
        """The tokens whose logits are needed. `None` stands for all of the model's."""

    def probabilities(self, edge_scores: Sequence[float]) -> LabelProbabilities:
        """Turn the log-probabilities of the edges into the probabilities of the labels."""
        scores, found = np.array(edge_scores, np.float64), LabelProbabilities()
        if not self._is_whole:
            siblings = defaultdict(list)
            for at, (path, _) in enumerate(self.edges):
                siblings[path].append(at)
            for own in siblings.values():
                scores[own] -= np.logaddexp.reduce(scores[own])
        for choice, options in zip(self._choices, self._options, strict=True):
            totals = [np.logaddexp.reduce([scores[own].sum() for own in each]) for each in options]
            chances = np.exp(totals - np.logaddexp.reduce(totals)).tolist()
            if choice.label is None:
                found[choice.axis] = dict(zip(choice.spellings, chances, strict=True))
            else:
                found.setdefault(choice.axis, {})[choice.label] = chances[0]
        return found

    def _add(self, choice: Choice, by_text: dict[str, Tokens]) -> list[list[list[int]]]:
        """Add a choice's edges, and return those of each spelling of each option."""
        options = [_disjoint([by_text[text] for text in own]) for own in choice.spellings.values()]
        scored = _whole_spellings(options) if self._is_whole else _deciding_tokens(options)
        return [
            [[self._edges.setdefault(edge, len(self._edges)) for edge in edges] for edges in own]
            for own in scored
        ]


def _deciding_tokens(options: list[list[Tokens]]) -> list[list[tuple[Tokens, ...]]]:
    """Reduce each spelling to the paths that end in a token which chooses between options."""
    reachable: dict[Tokens, set[int]] = defaultdict(set)
    following: dict[Tokens, set[int]] = defaultdict(set)
    for option, spellings in enumerate(options):
        for tokens in spellings:
            for at, token in enumerate(tokens):
                reachable[tokens[:at]].add(option)
                following[tokens[:at]].add(token)
    forks = {path for path, own in reachable.items() if len(own) > 1 and len(following[path]) > 1}

    def deciding(tokens: Tokens) -> tuple[Tokens, ...]:
        return tuple(tokens[: at + 1] for at in range(len(tokens)) if tokens[:at] in forks)

    return [list(dict.fromkeys(map(deciding, spellings))) for spellings in options]


def _whole_spellings(options: list[list[Tokens]]) -> list[list[tuple[Tokens, ...]]]:
    """List each spelling's paths, but for those that all share, which add the same to each."""
    every = [tokens for spellings in options for tokens in spellings]
    shared = min(shared_length(every), min(map(len, every)) - 1)
    return [
        [tuple(tokens[: at + 1] for at in range(shared, len(tokens))) for tokens in spellings]
        for spellings in options
    ]


def _disjoint(spellings: list[Tokens]) -> list[Tokens]:
    """Drop each spelling that only continues another, since it is counted in that one."""
    distinct = list(dict.fromkeys(spellings))
    return [x for x in distinct if not any(x != y and x[: len(y)] == y for y in distinct)]


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
