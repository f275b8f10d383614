"""Turns the name or function that a user gives into a model, and chooses one if they give none."""

from collections.abc import Iterable
from typing import Annotated

import regex

from loop.errors import LoopError
from loop.models import function
from loop.models.function import UserFunction
from loop.models.model import LOCAL_MODELS, Model, resolve
from loop.models.providers import PROVIDERS
from loop.options import Option

ModelSpec = str | UserFunction

_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_MOST_CHARS = 200
# Names of products and people are in Latin letters in any language.
_LEAST_OTHER_LETTERS = 1 / 3
_LEAST_OTHER_TEXTS = 1 / 3

OTHER_SCRIPT = (
    "the rows are not in the Latin script, which is all that the embedding model `local` can read"
)


def resolve_model(spec: ModelSpec, cache_name: str | None = None) -> Model:
    """Return the model without calling it. Only `python:MODULE:FUNCTION` imports anything."""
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
OwnModel = Annotated[
    ModelSpec | None, Option("Your classifier function, if the run used one.", "M")
]
