"""From what a user names or passes to the model that it stands for."""

from loop.errors import LoopError
from loop.models import function, language
from loop.models.function import UserFunction
from loop.models.local.model import LOCAL_MODELS
from loop.models.model import Model
from loop.models.providers import PROVIDERS

ModelSpec = str | UserFunction


def resolve_model(spec: ModelSpec, cache_name: str | None = None) -> Model:
    """Calls no model, and imports no SDK. `python:MODULE:FUNCTION` imports that module."""
    if callable(spec):
        return function.resolve(spec, cache_name)
    if not isinstance(spec, str):
        raise LoopError(f"a model is a name or a function, not {type(spec).__name__}")
    if spec.startswith(function.PREFIX):
        return function.load(spec, cache_name)
    if cache_name:
        raise LoopError(f"a cache name is for your own function, and the model is {spec}")
    if model := LOCAL_MODELS.get(spec) or language.resolve(spec):
        return model
    raise LoopError(f"unknown model {spec!r}; use {model_choices()}")


def model_choices() -> str:
    hosted = [
        form
        for prefix, provider in PROVIDERS.items()
        for form in ([prefix] if provider.default_model else []) + [f"{prefix}:ID"]
    ]
    return f"{', '.join([*LOCAL_MODELS, *hosted])} or {function.PREFIX}MODULE:FUNCTION"
