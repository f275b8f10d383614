"""The providers of language models: a file each, and a line here.

A provider's file, and so its SDK, is imported only when one of its models is opened.
"""

import pkgutil
from dataclasses import dataclass

from loop.errors import LoopError
from loop.installation import missing_extra
from loop.models.providers.protocol import Provider


@dataclass(frozen=True)
class Registration:
    target: str
    """`module:Class` in this package. The class takes a model's id."""
    default_model: str | None = None
    """The id that the bare prefix stands for."""
    has_batches: bool = False
    repeats_schema: bool = False
    """Its requests may hold the schema in words too, which a forecast must count."""

    runs_here: bool = False
    """It is free, and its fingerprint names its weights."""
    scores_labels: bool = False
    """It gives the labels' probabilities, and cannot be expected to write a prompt."""
    extra: str | None = None

    def open(self, model_id: str) -> Provider:
        if self.extra and (missing := missing_extra(self.extra)):
            raise LoopError(f"{model_id} {missing}")
        try:
            provider: Provider = pkgutil.resolve_name(f"{__name__}.{self.target}")(model_id)
        except ModuleNotFoundError as error:
            raise LoopError(
                f"{model_id} needs the {error.name} package: pip install {error.name}"
            ) from None
        return provider


PROVIDERS = {
    "anthropic": Registration("claude:Claude", "claude-sonnet-4-6", has_batches=True),
    "openai": Registration("openai_compatible:OpenAICompatible", repeats_schema=True),
    "hf": Registration(
        "hf:HuggingFace",
        repeats_schema=True,
        runs_here=True,
        scores_labels=True,
        extra="hf",
    ),
    "systemone": Registration("systemone:SystemOne", scores_labels=True),
}
