"""A language model behind a provider."""

from dataclasses import dataclass

from loop.models.messages import Request
from loop.models.model import Model
from loop.models.prices import FREE, price_of
from loop.models.registry import split_name

_DESCRIPTION = (
    "The classifier is a language model ({name}). It reads the whole prompt as instructions, so it "
    "can follow definitions, exceptions and tie-breaking rules."
)


@dataclass(frozen=True)
class LanguageModel(Model):
    repeats_schema: bool = False
    runs_here: bool = False
    scores_labels: bool = False

    def as_counted(self, request: Request) -> Request:
        """With all that its provider is likely to add. It needs no key and no SDK."""
        return request.with_schema_in_words() if self.repeats_schema and request.schema else request


def resolve(spec: str) -> LanguageModel | None:
    if (parts := split_name(spec)) is None:
        return None
    prefix, provider, model_id = parts
    name = f"{prefix}:{model_id}"
    return LanguageModel(
        name,
        FREE if provider.runs_here else price_of(name),
        fingerprint=name,
        description=_DESCRIPTION.format(name=name),
        is_metered=True,
        has_batches=provider.has_batches,
        is_pinned=provider.runs_here,
        repeats_schema=provider.repeats_schema,
        runs_here=provider.runs_here,
        scores_labels=provider.scores_labels,
    )
