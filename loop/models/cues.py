"""Reads a prompt as the local models do: as a list of phrases, called cues, for each label.

A label's cues are its name, its definition, its examples and the rules that name it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from loop.axes.axis import Axis
from loop.models.embedders import FUNCTION_WORDS, Embedder, stem
from loop.text import text_key, words

_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_HEAD_END = re.compile(r"[:：=]|\s[-–—]\s|$")
_ARROW = re.compile(r"->|=>|→")
_LEAD_IN = re.compile(r"^\s*also:")
_EMPHASIS = "*`\"'"
# A cue this near to a whole text says the same thing in other words.
NEAR = 0.65


@dataclass
class LabelCues:
    """The cues of one label, and where the prompt defines it."""

    cues: list[str] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    """This maps each part of the label's definitions to the line that holds it."""
    last_line: int | None = None
    """This is the line where the label's last definition ends, counted from 0."""
    indent: str = ""


def read_cues(prompt: str, axes: Mapping[str, Axis]) -> dict[str, dict[str, LabelCues]]:
    """Returns the cues by axis and label. A label's own name is its first cue."""
    reader = _CueReader(axes)
    for number, line in enumerate(prompt.split("\n")):
        reader.read(number, line)
    return reader.found


class _CueReader:
    def __init__(self, axes: Mapping[str, Axis]) -> None:
        self.found = {
            name: {label: LabelCues([_as_words(label) or label]) for label in axis.labels}
            for name, axis in axes.items()
        }
        self._by_key = {
            axis: {text_key(label): cues for label, cues in by_label.items()}
            for axis, by_label in self.found.items()
        }
        self._longest_key = max(len(key) for keys in self._by_key.values() for key in keys)
        self._section: str | None = None
        self._defining: list[LabelCues] = []

    def read(self, number: int, line: str) -> None:
        text = _BULLET.sub("", line).strip()
        indent = line[: len(line) - len(line.lstrip())]
        defined, definition = self._definition(text)
        if defined:
            self._defining = defined
            for label in defined:
                label.indent = indent
            self._define(number, definition)
        elif text and self._defining and len(indent) > len(self._defining[0].indent):
            self._define(number, _LEAD_IN.sub("", text))
        else:
            self._defining = []
            self._read_other(text)

    def _definition(self, text: str) -> tuple[list[LabelCues], str]:
        # The longest start is tried first, since a label may start with another and a colon.
        for head, rest in reversed(list(self._heads(text))):
            for key in (head, head.strip(_EMPHASIS)):
                matches = {axis: keys[key] for axis, keys in self._by_key.items() if key in keys}
                if self._section in matches:
                    return [matches[self._section]], rest
                if matches:
                    return list(matches.values()), rest
        return [], ""

    def _heads(self, text: str) -> Iterator[tuple[str, str]]:
        """Yields each start of the line that could be a label, with what follows it."""
        for end in _HEAD_END.finditer(text):
            head = text_key(text[: end.start()])
            if len(head.strip(_EMPHASIS)) > self._longest_key:
                return
            yield head, text[end.end() :]

    def _define(self, number: int, definition: str) -> None:
        parts = [part.strip(" .") for part in definition.split(";") if words(part)]
        for label in self._defining:
            new = [part for part in parts if part not in label.cues]
            label.cues += new
            label.lines |= dict.fromkeys(new, number)
            label.last_line = number

    def _read_other(self, text: str) -> None:
        if text.endswith(":"):
            axes = [axis for axis in self.found if _mentions(_as_words(text), _as_words(axis))]
            self._section = axes[0] if len(axes) == 1 else None
            return
        *example, verdict = _ARROW.split(text)
        cue = " ".join(example).strip(' "') if example else text
        verdict_words = _as_words(verdict)
        for by_label in self.found.values():
            named = [
                label for label in by_label.values() if _mentions(verdict_words, label.cues[0])
            ]
            # A line that names two labels of one axis does not say which of them it is about.
            if len(named) == 1 and words(cue):
                named[0].cues.append(cue)


def _as_words(text: str) -> str:
    return " ".join(words(text))


def _mentions(text: str, name: str) -> bool:
    return f" {name} " in f" {text} "


class Mentions:
    """Finds the texts that mention a cue, which decides the labels of a multi-label axis."""

    def __init__(self, embedder: Embedder, texts: Sequence[str]) -> None:
        self._embed = embedder.embed
        self._points = self._embed(texts)
        self._holders: dict[str, set[int]] = defaultdict(set)
        for at, text in enumerate(texts):
            for word in words(text):
                self._holders[stem(word)].add(at)

    def of(self, cues: Sequence[str]) -> NDArray[np.bool_]:
        """Returns a matrix of texts by cues: true if the text has the cue's words or is near it."""
        found = (self._points @ self._embed(cues).T).round(5) >= NEAR
        for column, cue in enumerate(cues):
            if needed := [word for word in words(cue) if word not in FUNCTION_WORDS] or words(cue):
                holders = set.intersection(*(self._holders[stem(word)] for word in needed))
                found[list(holders), column] = True
        return found
