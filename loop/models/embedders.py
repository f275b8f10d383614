"""These are the local models: the embedders, and how they read a prompt.

An embedder turns texts into unit vectors, and a text's vector never depends on the texts beside it.
A prompt is a list of phrases, called cues, for each label: its name, its definition, its examples
and the rules that name it.
"""

import json
import logging
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loop.axes.axis import Axis
from loop.errors import LoopError
from loop.text import text_key, words

Vectors = NDArray[np.float32]

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MINILM_TOKENS = 256
STEM_LETTERS = 5
# Cosines are multiplied by this to give log-odds.
SHARPNESS = 20.0

FUNCTION_WORDS = frozenset(
    """a about after also am an and any are as at be been being but by can could did do does for
    from had has have he her his i i'd i'll i'm i've if in into is it it's its me my of on or our
    over said she should so some than that the their them then there these they this those to
    under was we were which while who will with would you your""".split()  # noqa: SIM905
)

_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_HEAD_END = re.compile(r"[:：=]|\s[-–—]\s|$")
_ARROW = re.compile(r"->|=>|→")
_LEAD_IN = re.compile(r"^\s*also:")
_EMPHASIS = "*`\"'"
# A cue this near to a whole text says the same thing in other words.
NEAR = 0.65


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> Vectors: ...

    def forget(self) -> None:
        """Drops the texts that were kept so that each is embedded only once."""


def unit(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-9), dtype=np.float32)


def stem(word: str) -> str:
    return word.removesuffix("s")[:STEM_LETTERS]


class WordEmbedder:
    """Embeds a text as its hashed word stems, which needs no download."""

    DIMENSIONS = 4096

    def __init__(self) -> None:
        self._slots: dict[str, list[int]] = {}

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = np.zeros((len(texts), self.DIMENSIONS), dtype=np.float32)
        known = self._slots  # Another thread may call `forget`.
        for vector, text in zip(vectors, texts, strict=True):
            if text not in known:
                kept = (word for word in words(text) if word not in FUNCTION_WORDS)
                stems = set(map(stem, kept))
                known[text] = list({zlib.crc32(s.encode()) % self.DIMENSIONS for s in stems})
            if slots := known[text]:
                vector[slots] = len(slots) ** -0.5
        return vectors

    def forget(self) -> None:
        self._slots = {}


class MiniLmEmbedder:
    """Embeds a text as the mean of MiniLM's token vectors."""

    def __init__(self) -> None:
        # Newer builds report to Microsoft unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        # The file's settings are edited, since the methods for them differ in tokenizers 0.x and 1.
        settings = json.loads(Path(_model_file("tokenizer.json")).read_bytes())
        settings["padding"], settings["truncation"]["max_length"] = None, MINILM_TOKENS
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Not the quantized file: its vectors differ enough between processors to change a verdict.
        self._session = onnxruntime.InferenceSession(
            _model_file("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
        )
        self._vectors: dict[str, Vectors] = {}

    def embed(self, texts: Sequence[str]) -> Vectors:
        known = self._vectors  # Another thread may call `forget`.
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                known.update(zip(new, pool.map(self._embed_one, new), strict=True))
        return np.array([known[text] for text in texts], dtype=np.float32)

    def forget(self) -> None:
        self._vectors = {}

    def _embed_one(self, text: str) -> Vectors:
        # Each text goes alone, so that a vector's last digits do not depend on its neighbours.
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return unit(self._session.run(None, inputs)[0][0].mean(axis=0))


def _model_file(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(path := try_to_load_from_cache(MINILM, name, revision=MINILM_REVISION), str):
        return path
    logging.getLogger("loop").warning("Downloading %s of %s, once.", name, MINILM)
    try:
        return hf_hub_download(MINILM, name, revision=MINILM_REVISION)
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise LoopError(
            f"cannot download {MINILM} ({type(error).__name__}). The model local:words needs no "
            "download: pass --model local:words, or MODEL=local:words to make"
        ) from None


@cache
def minilm() -> Embedder:
    return MiniLmEmbedder()


@cache
def word_stems() -> Embedder:
    return WordEmbedder()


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
