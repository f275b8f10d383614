"""Turns the name or function that a user gives into a model, and chooses one if they give none."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal, TypeVar, cast, get_args

import regex

from loop.errors import LoopError
from loop.models import function
from loop.models.function import UserFunction
from loop.models.model import (
    LOCAL_MODELS,
    LanguageModel,
    Model,
    WeightsId,
    open_provider,
    resolve,
    split_name,
)
from loop.models.providers import PROVIDERS
from loop.models.providers.protocol import InProcessProvider
from loop.options import Option

ModelSpec = str | UserFunction
Precision = Literal["auto", "float32", "bfloat16", "int8"]
_Spec = TypeVar("_Spec", bound=ModelSpec | None)

_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_MOST_CHARS = 200
# Names of products and people are in Latin letters in any language.
_LEAST_OTHER_LETTERS = 1 / 3
_LEAST_OTHER_TEXTS = 1 / 3

OTHER_SCRIPT = (
    "the rows are not in the Latin script, which is all that the embedding model `local` can read"
)


def resolve_model(spec: ModelSpec, cache_name: str | None = None) -> Model:
    """Return the model that a user names, without calling it.

    An `hf:` model's revision and precision are settled here, so its fingerprint holds them.
    """
    if isinstance(spec, str) and (weights := _weights_of(spec)) and not weights.is_complete:
        provider = cast(InProcessProvider, open_provider(spec))
        spec = _renamed(spec, WeightsId.parse(provider.pinned_id))
    return model_as_named(spec, cache_name)


def reopen_model(name: str, fingerprint: str | None, served_models: Iterable[str] = ()) -> Model:
    """Return a model just as a log names it, with the revision, precision and scoring of then.

    It reads no files, so a log can be exported on a machine that cannot run its model.
    """
    if (weights := _weights_of(name)) is None:
        return model_as_named(name)
    if fingerprint and fingerprint != name:
        # A log's reader sees only the name, so the fingerprint must not open anything else.
        if (pinned := _weights_of(fingerprint)) is None or pinned.name != weights.name:
            raise LoopError(f"the log's model is {name}, but its fingerprint is another model's")
        return model_as_named(fingerprint)
    # Up to version 0.2 the fingerprint was the name, and only the answers gave the revision.
    revision = next((served.rpartition("@")[2] for served in served_models), None)
    then = _renamed(name, WeightsId(weights.name, revision).as_in_version_0_2())
    return replace(model_as_named(then), fingerprint=name, note=None)


def is_name_of(spec: ModelSpec, model: Model) -> bool:
    """Say whether a user's name fits a model that runs here, in each part that it spells out."""
    asked = _weights_of(spec) if isinstance(spec, str) else None
    if not (asked and (own := _weights_of(exact_name(model)))):
        return False
    is_revision = (own.revision or "").startswith(asked.revision or "")
    parts = zip(asked._replace(revision=None), own, strict=True)
    return is_revision and all(part in (None, own_part) for part, own_part in parts)


def exact_name(model: Model) -> str:
    """Return the name that opens this very model again."""
    return model.pinned_name if isinstance(model, LanguageModel) else model.name


def name_for_new_work(model: Model) -> str:
    """Return a logged model's exact name, but with today's scoring if it had that of old."""
    name = exact_name(model)
    if (weights := _weights_of(name)) and weights == weights.as_in_version_0_2():
        return _renamed(name, WeightsId(weights.name, weights.revision))
    return name


def with_precision(spec: _Spec, precision: Precision | None, beside: object = None) -> _Spec | str:
    """Put a user's precision into their model's name. It may be meant for the model `beside` it."""
    if precision not in (None, *get_args(Precision)):
        raise LoopError(f"unknown precision {precision!r}; use {', '.join(get_args(Precision))}")
    chosen = None if precision == "auto" else precision
    if precision and isinstance(spec, str) and (weights := _weights_of(spec)):
        return _renamed(spec, weights._replace(precision=chosen))
    if chosen and not (isinstance(beside, str) and _weights_of(beside)):
        raise LoopError("--precision is for a model that runs here, so it needs --model hf:ID")
    return spec


def _renamed(name: str, weights: WeightsId) -> str:
    return f"{name.partition(':')[0]}:{weights}"


def _weights_of(name: str) -> WeightsId | None:
    parts = split_name(name)
    return WeightsId.parse(parts[2]) if parts and parts[1].runs_here else None


def model_as_named(spec: ModelSpec, cache_name: str | None = None) -> Model:
    """Check a name and return its model. Only `python:MODULE:FUNCTION` imports anything."""
    if callable(spec):
        return function.resolve(spec, cache_name)
    if not isinstance(spec, str):
        raise LoopError(f"a model is a name or a function, not {type(spec).__name__}")
    if spec.startswith(function.PREFIX):
        return function.load(spec, cache_name)
    if cache_name:
        raise LoopError(f"a cache name is for your own function, and the model is {spec}")
    if model := LOCAL_MODELS.get(spec) or resolve(spec):
        return model
    raise LoopError(f"unknown model {spec!r}; use {model_choices()}")


def model_choices() -> str:
    """List the forms that a model's name may take, for help and error messages."""
    hosted = [
        form
        for prefix, provider in PROVIDERS.items()
        for form in ([prefix] if provider.default_model else []) + [f"{prefix}:ID"]
    ]
    return f"{', '.join([*LOCAL_MODELS, *hosted])} or {function.PREFIX}MODULE:FUNCTION"


def default_model(texts: Iterable[str]) -> str:
    """Choose `local`, which knows English, unless the texts are in another script than Latin."""
    are_other = [_is_in_other_script(text[:_MOST_CHARS]) for text in texts]
    return "local:words" if sum(are_other) > _LEAST_OTHER_TEXTS * len(are_other) else "local"


def _is_in_other_script(text: str) -> bool:
    if text.isascii():
        return False
    letters = len(_LETTER.findall(text))
    return letters - len(_LATIN.findall(text)) > _LEAST_OTHER_LETTERS * letters


AnyModel = Annotated[
    ModelSpec | None,
    Option(f"{model_choices()}. Default: a log's own, or else a local model.", "M"),
]
AnyPrecision = Annotated[
    Precision | None,
    Option("For hf:, auto, float32, bfloat16 or int8. Default: a log's own, or else auto.", "P"),
]
OwnModel = Annotated[
    ModelSpec | None, Option("Your classifier function, if the run used one.", "M")
]
