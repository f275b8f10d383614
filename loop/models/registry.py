"""Model names, and the provider behind each. An SDK is imported only when it is used."""

from loop.errors import LoopError
from loop.models.providers import PROVIDERS
from loop.models.providers.protocol import Provider

LOCAL_MODELS = ("local", "local:words")
DEFAULT_CLAUDE = "anthropic:claude-sonnet-4-6"


def is_local(model: str) -> bool:
    return model in LOCAL_MODELS


def full_name(model: str) -> str:
    if model == "anthropic":
        return DEFAULT_CLAUDE
    provider, _, model_id = model.partition(":")
    if is_local(model) or (provider in ("anthropic", "openai") and model_id):
        return model
    raise LoopError(
        f"unknown model {model!r}; use local, local:words, anthropic, anthropic:ID or openai:ID"
    )


def open_provider(model: str) -> Provider:
    provider, _, model_id = full_name(model).partition(":")
    if provider not in PROVIDERS:
        raise LoopError(f"{model} is not a language model")
    return PROVIDERS[provider].open(model_id)
