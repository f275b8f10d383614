"""The provider behind a language model's name. An SDK is imported only when it is used."""

from loop.errors import LoopError
from loop.models.providers import PROVIDERS, Registration
from loop.models.providers.protocol import Provider


def split_name(model: str) -> tuple[str, Registration, str] | None:
    """The prefix, its provider and the model's id. `None` if it names no language model."""
    prefix, colon, given = model.partition(":")
    provider = PROVIDERS.get(prefix)
    model_id = given if colon else provider and provider.default_model
    return (prefix, provider, model_id) if provider and model_id else None


def open_provider(model: str) -> Provider:
    _, provider, model_id = _require(model)
    return provider.open(model_id)


def _require(model: str) -> tuple[str, Registration, str]:
    if (parts := split_name(model)) is None:
        choices = " or ".join(f"{prefix}:ID" for prefix in PROVIDERS)
        raise LoopError(f"{model} is not a language model; use {choices}")
    return parts
