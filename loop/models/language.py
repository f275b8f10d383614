"""A language model behind a provider, and the classifier that it makes."""

from dataclasses import dataclass

from loop.models.call_format import CallFormat
from loop.models.classifier import Classifier
from loop.models.client import DEFAULT_CONCURRENCY, Client
from loop.models.language_classifier import LanguageClassifier
from loop.models.messages import Request
from loop.models.model import Connections, Model
from loop.models.prices import price_of
from loop.models.registry import open_provider, split_name
from loop.runlog.items import Item

_DESCRIPTION = (
    "The classifier is a language model ({name}). It reads the whole prompt as instructions, so it "
    "can follow definitions, exceptions and tie-breaking rules."
)


@dataclass(frozen=True)
class LanguageModel(Model):
    def client(self, connections: Connections, *, batched: bool = False) -> Client:
        client = Client(
            open_provider(self.name),
            self.price,
            connections.meter,
            connections.concurrency or DEFAULT_CONCURRENCY,
            connections.retries,
            connections.callbacks,
            batched,
        )
        connections.on_close(client.close)
        return client

    def classifier(self, call_format: CallFormat, connections: Connections) -> Classifier:
        client = self.client(connections, batched=connections.batch)
        # A setting that this provider cannot take is an error here, before any call.
        client.body(call_format.request("", Item("")))
        return LanguageClassifier(client, call_format)


def as_counted(model: Model, request: Request) -> Request:
    """The request with all that its provider is likely to add. It needs no key and no SDK."""
    parts = split_name(model.name)
    repeats = parts and parts[1].repeats_schema and request.edition > 1
    return request.with_schema_in_words() if repeats and request.schema else request


def resolve(spec: str) -> LanguageModel | None:
    if (parts := split_name(spec)) is None:
        return None
    prefix, provider, model_id = parts
    name = f"{prefix}:{model_id}"
    return LanguageModel(
        name,
        price_of(name),
        fingerprint=name,
        description=_DESCRIPTION.format(name=name),
        is_metered=True,
        has_batches=provider.has_batches,
    )
