"""Turns texts into unit vectors. A text's vector never depends on the texts beside it."""

import json
import logging
import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loop.errors import LoopError
from loop.text import words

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
