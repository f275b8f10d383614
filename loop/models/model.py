"""The values that describe a model. They hold no connection or weights: a `Session` opens them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from loop.errors import LoopError
from loop.models import embedders
from loop.models.embedders import MINILM, MINILM_REVISION, Embedder
from loop.models.messages import Request
from loop.models.prices import FREE, price_of
from loop.models.providers import PROVIDERS, Registration
from loop.models.providers.protocol import Provider
from loop.runlog.setup import Price

_LANGUAGE_DESCRIPTION = (
    "The classifier is a language model ({name}). It reads the whole prompt as instructions, so it "
    "can follow definitions, exceptions and tie-breaking rules."
)
_LOCAL_DESCRIPTION = (
    "The classifier is not a language model. It {compares} each label's cues: the parts between "
    "semicolons on the label's own line (`- label: cue; cue`) and on lines indented under it, "
    'examples written `"text" -> label`, and any other line that names that label alone. It '
    "cannot follow instructions, negation or conditions, so naming what a label is not pulls such "
    "texts toward it. Short, concrete descriptions of what a label's texts say work best."
)
_WEIGHTS_ID = re.compile(
    r"(.+?)(?:@([^@+]+))?(?:\+(float32|bfloat16|float16|int8))?(?:\+(constrained|whole))?",
    re.DOTALL,
)
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Model:
    """Any classifier: a language model, an embedding model or the user's own function."""

    name: str
    price: Price | None = field(hash=False)
    """The price of its tokens, or `None` if that is unknown."""
    fingerprint: str
    """Two models with the same fingerprint are taken to give the same answers."""
    note: str | None = None
    """A sentence that a reader of its results must see."""
    description: str = ""
    """This tells a proposer how the classifier reads a prompt."""
    is_metered: bool = False
    """Its calls are counted, cached and held to the budgets."""
    has_batches: bool = False
    is_pinned: bool = False
    """Its fingerprint names its very weights, so it cannot change unnoticed."""
    cache_name: str | None = None
    """The answers of the user's own function are cached under this name."""


@dataclass(frozen=True)
class LanguageModel(Model):
    """A model behind a provider. Its flags are those of the provider's `Registration`."""

    repeats_schema: bool = False
    runs_here: bool = False
    scores_labels: bool = False
    pinned_name: str = ""
    """It is opened by this name, which for a model that runs here says all that is known of it."""

    def as_counted(self, request: Request) -> Request:
        """Return the request with what its provider is likely to add, without opening it."""
        return request.with_schema_in_words() if self.repeats_schema and request.schema else request


class WeightsId(NamedTuple):
    """All that decides the answers of a model that runs here: `ID@REVISION+PRECISION+SCORING`.

    A user may leave out any part but the first, and a fingerprint has them all.
    """

    name: str
    revision: str | None = None
    precision: str | None = None
    scoring: str | None = None

    @classmethod
    def parse(cls, model_id: str) -> Self:
        parts = _WEIGHTS_ID.fullmatch(model_id)
        assert parts
        name, revision, precision, scoring = parts.groups()
        # A folder may have an @ in its own path.
        if revision and Path(f"{name}@{revision}").expanduser().is_dir():
            name, revision = f"{name}@{revision}", None
        return cls(name, revision, precision, scoring)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return "+".join(filter(None, [self.name + revision, self.precision, self.scoring]))

    @property
    def is_complete(self) -> bool:
        return bool(_COMMIT.fullmatch(self.revision or "") and self.precision and self.scoring)

    def as_in_version_0_2(self) -> Self:
        """Return these weights as that version ran them, wherever they fitted in float32."""
        return self._replace(precision="float32", scoring="whole")


def resolve(spec: str) -> LanguageModel | None:
    """Return the language model just as it is named, or `None` if the name has no provider."""
    if (parts := split_name(spec)) is None:
        return None
    prefix, provider, model_id = parts
    weights = WeightsId.parse(model_id) if provider.runs_here else WeightsId(model_id)
    name, pinned_name = f"{prefix}:{weights.name}", f"{prefix}:{model_id}"
    note = f"The model runs at revision {weights.revision!s:.10}, in {weights.precision}."
    return LanguageModel(
        name,
        FREE if provider.runs_here else price_of(name),
        fingerprint=pinned_name,
        note=note if weights.is_complete else None,
        description=_LANGUAGE_DESCRIPTION.format(name=name),
        is_metered=True,
        has_batches=provider.has_batches,
        is_pinned=provider.runs_here,
        repeats_schema=provider.repeats_schema,
        runs_here=provider.runs_here,
        scores_labels=provider.scores_labels,
        pinned_name=pinned_name,
    )


@dataclass(frozen=True, kw_only=True)
class LocalModel(Model):
    """An embedding model that compares a text with the cues that a prompt gives each label."""

    embedder: Callable[[], Embedder]
    is_pinned: bool = True


LOCAL_MODELS: dict[str, LocalModel] = {
    "local": LocalModel(
        "local",
        FREE,
        f"{MINILM}@{MINILM_REVISION}",
        note=f"The classifier is an embedding model ({MINILM}), not a language model.",
        description=_LOCAL_DESCRIPTION.format(compares="compares a text's embedding with those of"),
        embedder=embedders.minilm,
    ),
    "local:words": LocalModel(
        "local:words",
        FREE,
        "word stems",
        note="The classifier is a word-feature embedding model, not a language model.",
        description=_LOCAL_DESCRIPTION.format(
            compares="counts the word stems that a text shares with"
        ),
        embedder=embedders.word_stems,
    ),
}


def split_name(model: str) -> tuple[str, Registration, str] | None:
    """Split a language model's name into prefix, provider and id. Other names give `None`."""
    prefix, colon, given = model.partition(":")
    provider = PROVIDERS.get(prefix)
    model_id = given if colon else provider and provider.default_model
    return (prefix, provider, model_id) if provider and model_id else None


def open_provider(model: str) -> Provider:
    """Open the provider of a language model, which imports its SDK."""
    if (parts := split_name(model)) is None:
        choices = " or ".join(f"{prefix}:ID" for prefix in PROVIDERS)
        raise LoopError(f"{model} is not a language model; use {choices}")
    _, provider, model_id = parts
    return provider.open(model_id)
