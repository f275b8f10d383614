"""Turns conversations and labels into tokens, with all the labels in one tree."""

import json
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from loop.errors import LoopError
from loop.models.messages import LabelProbabilities

# Some templates write today's date into the system text. This takes the place of their clock.
_FIXED_DAY = date(2026, 1, 1)
_FIXED_CLOCK = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f".replace('%{x}', '{_FIXED_DAY.strftime('%' + x)}')" for x in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}"
)

Message = dict[str, str]


# Where a label is the start of another, what may follow it tells the two apart.
_ENDINGS = ('"', '",', '"}', '"\n', '"}\n')
ROOT = -1


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = _FIXED_CLOCK + tokenizer.get_chat_template()
        self._probe: str = self._applied([{"role": "user", "content": "?"}], tokenize=False)

    def tokens(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the reply begins. A special token that a row spells out stays text."""
        try:
            return list(self._applied(messages, sanitize_control_tokens=True, return_dict=False))
        except TemplateError as error:
            if messages[0]["role"] != "system":
                raise LoopError(f"the model's chat template refuses the request: {error}") from None
        # Some templates have no system role.
        system, first, *rest = messages
        joined = f"{system['content']}\n\n{first['content']}"
        return self.tokens([first | {"content": joined}, *rest])

    def continuations(self, replies: Sequence[str]) -> tuple[int, list[list[int]]]:
        """Each reply's tokens, after taking back so many of the conversation's last ones.

        A tokenizer may join the end of the conversation with the start of a reply.
        """
        before = self._encoded(self._probe)
        whole = [self._encoded(self._probe + reply) for reply in replies]
        kept = shared_length([before, *whole])
        return len(before) - kept, [tokens[kept:] for tokens in whole]

    def _applied(self, messages: Sequence[Message], **options: bool) -> Any:
        return self._tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            add_generation_prompt=True,
            enable_thinking=False,
            **options,
        )

    def _encoded(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """Of the start that all of them have."""
    differing = (at for at, own in enumerate(zip(*sequences, strict=False)) if len(set(own)) > 1)
    return next(differing, min(map(len, sequences)))


class Choice(NamedTuple):
    """One decision: among an axis's labels or, on a multi-label axis, for or against one."""

    axis: str
    label: str | None
    spellings: dict[str, list[str]]


def choices_of(axes: Sequence[dict[str, Any]]) -> list[Choice]:
    """`axes` have the fields of `AskedAxis`."""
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
            is_ambiguous = sum(other.startswith(start) for other in labels.values()) > 1
            spellings[label] = [
                opening + start + end for end in (_ENDINGS if is_ambiguous else [""])
            ]
        choices.append(Choice(axis["name"], None, spellings))
    return choices


class LabelTree:
    def __init__(self, chat: Chat, choices: Sequence[Choice]) -> None:
        self._choices = choices
        texts = [text for each in choices for own in each.spellings.values() for text in own]
        self.taken_back, encoded = chat.continuations(texts)
        by_text = dict(zip(texts, map(tuple, encoded), strict=True))
        self.paths: list[tuple[int, ...]] = []
        """The tokens that lead to each node, which are the model's input. Parents come first."""
        self.edges: list[tuple[int, int]] = []
        """The tokens whose log-probability is needed, each with the node that it follows."""
        self._nodes: dict[tuple[int, ...], int] = {(): ROOT}
        self._edges: dict[tuple[int, int], int] = {}
        self._options = [self._add(choice, by_text) for choice in choices]

    @property
    def depth(self) -> int:
        return max(map(len, self.paths), default=0)

    def parent(self, node: int) -> int:
        return self._nodes[self.paths[node][:-1]]

    def probabilities(self, edge_scores: Sequence[float]) -> LabelProbabilities:
        scores, found = np.asarray(edge_scores, np.float64), LabelProbabilities()
        for choice, options in zip(self._choices, self._options, strict=True):
            totals = [np.logaddexp.reduce([scores[own].sum() for own in each]) for each in options]
            chances = np.exp(totals - np.logaddexp.reduce(totals)).tolist()
            if choice.label is None:
                found[choice.axis] = dict(zip(choice.spellings, chances, strict=True))
            else:
                found.setdefault(choice.axis, {})[choice.label] = chances[0]
        return found

    def _add(self, choice: Choice, by_text: dict[str, tuple[int, ...]]) -> list[list[list[int]]]:
        """For each option and each of its spellings, the edges to sum."""
        options = [_disjoint([by_text[text] for text in own]) for own in choice.spellings.values()]
        # What all the options share adds the same to each, so it need not be scored.
        every = [tokens for own in options for tokens in own]
        shared = min(shared_length(every), min(map(len, every)) - 1)
        return [
            [
                [self._edge(tokens[:at], tokens[at]) for at in range(shared, len(tokens))]
                for tokens in own
            ]
            for own in options
        ]

    def _edge(self, path: tuple[int, ...], token: int) -> int:
        for length in range(1, len(path) + 1):
            if path[:length] not in self._nodes:
                self._nodes[path[:length]] = len(self.paths)
                self.paths.append(path[:length])
        edge = self._nodes[path], token
        if edge not in self._edges:
            self._edges[edge] = len(self.edges)
            self.edges.append(edge)
        return self._edges[edge]


def _disjoint(spellings: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """A spelling that only continues another is counted in that one."""
    distinct = list(dict.fromkeys(spellings))
    return [x for x in distinct if not any(x != y and x[: len(y)] == y for y in distinct)]


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
