"""A prompt on a model, with the request that carries it."""

from dataclasses import dataclass

from loop.inference.template import RequestTemplate
from loop.models.messages import Request
from loop.models.model import Model
from loop.runlog.comparisons import Variant
from loop.runlog.items import Item


@dataclass(frozen=True)
class Predictor:
    model: Model
    template: RequestTemplate
    prompt: str
    source: str = ""
    """Where the prompt came from, for a reader."""
    is_candidate: bool = False
    """An edit that the model answers badly is a result. Any other such prompt is a mistake."""

    def request(self, item: Item) -> Request:
        return self.template.request(self.prompt, item)

    @property
    def record(self) -> Variant:
        return Variant(
            source=self.source,
            prompt=self.prompt,
            prompt_is_message=self.template.setup.prompt_is_message,
            model=self.model.name,
            fingerprint=self.model.fingerprint,
            cache_name=self.model.cache_name,
            model_note=self.model.note,
            price=self.model.price,
        )
