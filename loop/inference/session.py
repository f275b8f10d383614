"""One piece of work's calls to its models: forecast, held to the budgets, never paid for twice."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Self

from loop.errors import LoopError
from loop.events import Callbacks, Event
from loop.inference.classifiers import Classifier
from loop.inference.classifiers.function import AnswerStore, FunctionClassifier
from loop.inference.classifiers.language import LanguageClassifier
from loop.inference.classifiers.local import LocalClassifier
from loop.inference.forecast import Estimate, likely_usage
from loop.inference.limits import UNLIMITED, CallLimits
from loop.inference.prediction import Prediction
from loop.inference.predictor import Predictor
from loop.metrics.objective import round_score
from loop.models.account import Bill
from loop.models.budget import Amount, Meter
from loop.models.cache import ReplyCache
from loop.models.client import DEFAULT_CONCURRENCY, Client, require_price
from loop.models.function import FunctionModel
from loop.models.language import LanguageModel
from loop.models.local.model import LocalModel
from loop.models.model import Model
from loop.models.prices import prices_date
from loop.models.providers.protocol import Body
from loop.models.registry import open_provider
from loop.models.user_code import UserCode
from loop.runlog.comparisons import Paid
from loop.runlog.items import Item
from loop.runlog.records import Usage


class Session:
    """Leaving it closes all that it opened.

    `job` names the work, so that the same work takes up where it was cut short. Under any other
    `sample` number than 0, nothing in the cache answers. `checkpoints` keeps the answers of the
    user's own function until the job is done.
    """

    def __init__(
        self,
        limits: CallLimits = UNLIMITED,
        callbacks: Callbacks | None = None,
        job: str = "",
        *,
        sample: int = 0,
        checkpoints: bool = False,
    ) -> None:
        self.limits = limits
        self.meter = Meter(limits.token_budget, limits.cost_budget)
        self.meter.payer = job
        self._caller = callbacks or Callbacks()
        self.callbacks = Callbacks(self._pass_on, self._caller.cancel)
        self._job = job
        self._sample = sample
        self._notices: list[str] = []
        self._classifiers: dict[Model, Classifier] = {}
        self._clients: dict[tuple[str, bool], Client] = {}
        self._has_checkpoints = checkpoints
        self._opened = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._opened:
            if self._has_checkpoints and error is None and "cache" in vars(self):
                self.cache.discard(self._checkpoint_owner)

    def on_close(self, close: Callable[[], object]) -> None:
        self._opened.callback(close)

    @cached_property
    def cache(self) -> ReplyCache:
        cache = ReplyCache()
        self.on_close(cache.close)
        return cache

    def open(self, *predictors: Predictor) -> None:
        """A missing key, or a setting that a model cannot take, is an error before any call."""
        if self.limits.batch and not any(each.model.has_batches for each in predictors):
            raise LoopError("--batch uses Message Batches, so it needs an anthropic model")
        for predictor in predictors:
            if self.limits.cost_budget is not None:
                require_price(predictor.model.name, predictor.model.price)
            self._classifier(predictor.model)
            self.request_body(predictor)

    def predict(
        self, predictor: Predictor, items: Sequence[Item], purpose: str | None = None
    ) -> list[Prediction]:
        """A prediction for each item. With a `purpose`, the pass has a progress bar of its own."""
        if purpose:
            self.callbacks.working(purpose, len(items))
        self.callbacks.check()
        distinct = list(dict.fromkeys(items))
        self.callbacks.advance(len(items) - len(distinct))
        classifier = self._classifier(predictor.model)
        predictions = classifier.predict(predictor, distinct, self.callbacks.advance)
        known = dict(zip(distinct, predictions, strict=True))
        return [known[item] for item in items]

    def client(self, model: LanguageModel, *, live: bool = False) -> Client:
        """For replies that are no labels: a proposer's, a judge's, or an eval's free text."""
        batched = self.limits.batch and model.has_batches and not live
        if (model.name, batched) not in self._clients:
            pace = self.limits.concurrency or DEFAULT_CONCURRENCY, self.limits.retries
            provider = open_provider(model.name)
            client = Client(
                provider, model.price, self.meter, *pace, self.callbacks, batched, self._sample
            )
            self._clients[model.name, batched] = self._opened.enter_context(client)
        return self._clients[model.name, batched]

    def request_body(self, predictor: Predictor) -> Body | None:
        """What a language model is sent, after any fallback, with `{{column}}` for a row."""
        if not isinstance(model := predictor.model, LanguageModel):
            return None
        return self.client(model).body(predictor.request(predictor.template.placeholder_item))

    def forecast(self, predictor: Predictor, items: Iterable[Item]) -> Estimate:
        """Of the calls that the cache cannot answer."""
        if not isinstance(model := predictor.model, LanguageModel):
            return Estimate()
        client = self.client(model)
        unpaid = (item for item in items if not client.is_cached(predictor.request(item)))
        return Estimate.of(likely_usage(predictor, unpaid), model.price, batched=client.batched)

    def announce(
        self, work: str, estimates: Iterable[Estimate], notices: Iterable[str] = ()
    ) -> Estimate:
        total, note = sum(estimates, Estimate()), None
        if self._clients:
            note = (
                f"Forecast (of what is not in the reply cache; price table of {prices_date()}): "
                f"{total}"
            )
        self._caller.tell("planned", work, note=note, estimate=total)
        for notice in dict.fromkeys(notices):
            self._caller.notice(notice)
        return total

    def require_room(self, expected: Estimate) -> None:
        """Part of the answers would be of no use, so work that cannot finish does not start."""
        amount = Amount(expected.tokens, expected.cost or 0)
        if expected.calls and (refusal := self.meter.refusal(amount)):
            raise refusal

    def begin_step(self, step: object, earlier: Amount) -> None:
        """Counts anew, from what this step of the job had spent before it was cut short."""
        payer = f"{self._job}:{step}"
        usage, cost = self.cache.paid_by(payer) if self._clients else (Usage(), 0)
        self.meter.begin(payer, earlier, usage, cost)

    def paid(self) -> Paid:
        is_known = all(model.price for model in self._classifiers)
        cost = round_score(self.meter.dollars) if is_known else None
        return Paid(usage=self.meter.usage, cost=cost)

    def take_bill(self, model: Model) -> Bill | None:
        """Since it was last taken. `None` for a model whose calls are not counted."""
        if not isinstance(model, LanguageModel):
            return None
        client = self.client(model)
        bill, client.bill = client.bill, Bill()
        return bill

    def take_notices(self) -> list[str]:
        """What the models and their servers have reported since the last time, for the log."""
        notices, self._notices = self._notices, []
        return list(dict.fromkeys(notices))

    def _classifier(self, model: Model) -> Classifier:
        if model not in self._classifiers:
            self._classifiers[model] = self._open_classifier(model)
        return self._classifiers[model]

    def _open_classifier(self, model: Model) -> Classifier:
        if isinstance(model, LanguageModel):
            return LanguageClassifier(self.client(model))
        if isinstance(model, LocalModel):
            return LocalClassifier(model.embedder(), self.callbacks)
        assert isinstance(model, FunctionModel)
        concurrency = self.limits.concurrency or model.usual_concurrency
        code = UserCode(model.function, "the classifier function", concurrency, self.callbacks)
        self.on_close(code.close)
        return FunctionClassifier(code, self._answer_store(model))

    def _answer_store(self, model: FunctionModel) -> AnswerStore | None:
        if model.cache_name and not self._sample:
            return AnswerStore(self.cache, model.cache_name)
        if not self._has_checkpoints:
            return None
        # Two closures over different values share a fingerprint, but not a place in the job.
        name = f"{self._job} {self._sample} {len(self._classifiers)} {model.fingerprint}"
        return AnswerStore(self.cache, name, self._checkpoint_owner)

    @property
    def _checkpoint_owner(self) -> str:
        return f"checkpoints of {self._job}"

    def _pass_on(self, event: Event) -> None:
        if event.kind == "notice":
            self._notices.append(event.message)
        self._caller.tell(event.kind, event.message, **event.data)
