"""Opens the classifier, the proposer and the ledger that a run's model names stand for."""

from contextlib import ExitStack

from loop.classifiers import (
    Classifier,
    FunctionClassifier,
    LanguageModelClassifier,
    UserFunction,
)
from loop.errors import LoopError
from loop.models.budget import Meter
from loop.models.cache import ReplyCache
from loop.models.client import Client
from loop.models.local.classifier import LocalClassifier
from loop.models.local.embedders import MINILM, load_embedder
from loop.models.registry import is_local, open_provider
from loop.optimize.ledger import Ledger
from loop.optimize.proposers import Proposer
from loop.optimize.proposers.language_model import LanguageModelProposer
from loop.optimize.proposers.phrases import PhraseProposer
from loop.optimize.settings import Settings
from loop.runlog.records import Labels, Price, RunSummary

FUNCTION_PREFIX = "python:"

_CLASSIFIER_NOTES = {
    "local": f"The classifier is an embedding model ({MINILM}), not a language model.",
    "local:words": "The classifier is a word-feature embedding model, not a language model.",
}


def function_name(function: UserFunction) -> str:
    return FUNCTION_PREFIX + getattr(function, "__name__", type(function).__name__)


def model_note(model: str, proposer: str) -> str | None:
    notes = [_CLASSIFIER_NOTES.get(model, "")]
    if model.startswith(FUNCTION_PREFIX):
        notes.append("The classifier is the user's own function; what it spends is not counted.")
    if is_local(proposer):
        notes.append("The edits come from a phrase-mining proposer, not a language model.")
    return " ".join(notes).strip() or None


class Equipment(ExitStack):
    """Closes every connection that it opened."""

    def __init__(self, settings: Settings, prices: dict[str, Price | None], meter: Meter) -> None:
        super().__init__()
        self._settings = settings
        self._prices = prices
        self._meter = meter
        self._paid = False

    def classifier(self, model: str, labels: Labels, function: UserFunction | None) -> Classifier:
        if function:
            return FunctionClassifier(function, labels)
        if model.startswith(FUNCTION_PREFIX):
            raise LoopError(f"this run's classifier is {model}: use loop.resume(log, model=...)")
        if is_local(model):
            return LocalClassifier(load_embedder(model), labels)
        return LanguageModelClassifier(self._client(model, self._settings.batch), labels)

    def proposer(self, model: str) -> Proposer:
        if is_local(model):
            return PhraseProposer(load_embedder(model))
        return LanguageModelProposer(self._client(model, False))

    def ledger(self, run_id: str, last_stop: RunSummary | None = None) -> Ledger:
        cache = ReplyCache() if self._paid else None
        if cache:
            self.callback(cache.close)
        priced = None not in self._prices.values()
        return Ledger(self._meter, run_id, priced, cache, last_stop)

    def _client(self, model: str, batched: bool) -> Client:
        self._paid = True
        limits = self._settings.concurrency, self._settings.retries
        client = Client(
            open_provider(model), self._prices.get(model), self._meter, *limits, batched=batched
        )
        return self.enter_context(client)
