"""A session makes one piece of work's calls: forecast, held to the budgets, and paid for once."""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Self, cast

from loop.errors import LoopError
from loop.events import Callbacks, Event
from loop.inference.classifier import Classifier, Predictor, combined
from loop.inference.language_model import LanguageClassifier
from loop.inference.limits import UNLIMITED, CallLimits, Estimate, likely_usage
from loop.inference.local_model import LocalClassifier
from loop.inference.model_changes import CheckedClient, changed_between, decisive_rows
from loop.inference.own_function import AnswerStore, FunctionClassifier
from loop.inference.template import Prediction
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import Objective, round_score
from loop.models.budget import Amount, Bill, Meter
from loop.models.cache import ReplyCache
from loop.models.calls import Progress, no_progress
from loop.models.client import DEFAULT_CONCURRENCY, require_price
from loop.models.function import FunctionModel, UserCode
from loop.models.model import LanguageModel, LocalModel, Model
from loop.models.prices import FREE, prices_date
from loop.models.providers.protocol import Body, InProcessProvider
from loop.runlog.comparisons import Paid
from loop.runlog.records import Item, Provenance
from loop.runlog.setup import Usage

# A forecast remembers this many rows, to count a repeated one once without growing with a pile.
_ROWS_REMEMBERED = 50_000
_ROWS_PLANNED = 200


class Session:
    """A session opens models as it needs them, and closes them all when it is left.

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
        self._clients: dict[tuple[str, bool], CheckedClient] = {}
        self._reused_prompts: set[object] = set()
        self._fresh_prompts: set[object] = set()
        self._checked_prompts: set[object] = set()
        self._taken = Usage(), 0.0
        self._loads_forecast: set[Model] = set()
        self._reported_reuse = 0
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
        """Opens the models, so that a missing key or a bad setting is an error before any call."""
        if self.limits.batch and not any(each.model.has_batches for each in predictors):
            raise LoopError("--batch uses Message Batches, so it needs an anthropic model")
        is_free = all(each.model.price == FREE for each in predictors)
        if is_free and "token_budget" not in self.limits.model_fields_set:
            self.meter.token_budget = None  # The default protects a bill, and there is none.
        for predictor in predictors:
            if self.limits.cost_budget is not None:
                require_price(predictor.model.name, predictor.model.price)
            self._classifier(predictor.model)
            self.request_body(predictor)

    def predict(
        self,
        predictor: Predictor,
        items: Sequence[Item],
        purpose: str | None = None,
        *,
        counted: bool = True,
    ) -> list[Prediction]:
        """Returns a prediction for each item.

        With a `purpose`, it has a progress bar of its own. Items that are not `counted` move no
        bar.
        """
        if purpose:
            self.callbacks.working(purpose, len(items))
        self.callbacks.check()
        reused_before, calls_per_item = self._reused(), 2 if predictor.template.setup.swap else 1
        done = reported = 0

        def progress(calls: int) -> None:
            nonlocal done, reported
            done += calls
            if rows := done // calls_per_item - reported:
                reported += rows
                self.callbacks.advance(rows)

        predictions = self._predict(predictor, items, progress if counted else no_progress)
        is_reused = self._reused() - reused_before > len(set(items)) * calls_per_item / 2
        (self._reused_prompts if is_reused else self._fresh_prompts).add(predictor.calls_key)
        return predictions

    def distrust_cache(self, predictor: Predictor) -> None:
        """Has a sample of this classifier's cached answers checked, whatever was checked before."""
        if predictor.calls_key in self._checked_prompts:
            return
        self._checked_prompts.add(predictor.calls_key)
        if isinstance(model := predictor.model, LanguageModel):
            self.client(model).distrust_cache()
        elif isinstance(classifier := self._classifier(model), FunctionClassifier):
            classifier.is_checked = False

    def expect(self, model: Model, served_models: Iterable[str]) -> None:
        """Names the models that gave the answers in the log of work that is taken up again."""
        if isinstance(model, LanguageModel):
            self.client(model).served_models = list(dict.fromkeys(served_models))

    def model_change(
        self,
        a: Predictor,
        b: Predictor,
        items: Sequence[Item],
        answers: tuple[Answers, Answers],
        judged: tuple[Objective, Sequence[Value]] | None = None,
    ) -> str | None:
        """Returns the evidence, if the model changed between a's answers and b's.

        `answers` are on the primary axis, and a's were given first. `judged` is the objective and
        the truth, where the rows have labels. If the budget has no room for the check, the work
        pauses, since a verdict is never given unchecked.
        """
        reused, keys = self._reused_prompts - self._fresh_prompts, {a.calls_key, b.calls_key}
        is_same_model = replace(a.model, price=None) == replace(b.model, price=None)
        is_settled = len(keys) == 1 or keys <= reused & self._checked_prompts
        if a.model.is_pinned or is_settled or not is_same_model:
            return None
        axis, is_b_older = a.template.axes[a.template.primary], b.calls_key in reused
        older, newer = (b, a) if is_b_older else (a, b)
        rows = list(zip(items, *(answers[::-1] if is_b_older else answers), strict=True))
        order = random.Random(0).sample(range(len(rows)), len(rows))
        discordant = [rows[at] for at in order if rows[at][1] != rows[at][2]]

        def find_decisive() -> list[tuple[Item, object, object]]:
            decisive = set(decisive_rows(judged[0], axis, judged[1], answers) if judged else ())
            return [rows[at] for at in order if at in decisive]

        evidence = changed_between(
            list({row[0]: row for row in discordant}.values()),
            self._asking_afresh(older),
            self._asking_afresh(newer),
            find_decisive,
        )
        if evidence:
            self._retire_cache(a.model)
        return evidence

    def take_provenance(self, *models: Model) -> Provenance:
        """Returns who answered, and how many replies were reused since this was last taken."""
        clients = [self.client(model) for model in models if isinstance(model, LanguageModel)]
        served = dict.fromkeys(name for client in clients for name in client.served_models)
        reused, self._reported_reuse = self._reused() - self._reported_reuse, self._reused()
        return Provenance(served_models=list(served), replies_reused=reused)

    def client(self, model: LanguageModel, *, live: bool = False) -> CheckedClient:
        """Returns a model's client, also for a proposer's, a judge's or an eval's free text."""
        batched = self.limits.batch and model.has_batches and not live
        if (model.pinned_name, batched) not in self._clients:
            client = CheckedClient(
                name=model.pinned_name,
                price=model.price,
                meter=self.meter,
                concurrency=self.limits.concurrency or DEFAULT_CONCURRENCY,
                retries=self.limits.retries,
                callbacks=self.callbacks,
                batched=batched,
                sample=self._sample,
                job=self._job,
                is_pinned=model.is_pinned,
            )
            self._clients[model.pinned_name, batched] = self._opened.enter_context(client)
        return self._clients[model.pinned_name, batched]

    def request_body(self, predictor: Predictor) -> Body | None:
        """Returns what a language model is sent after any fallback, with `{{column}}` for a row."""
        if not isinstance(model := predictor.model, LanguageModel):
            return None
        return self.client(model).body(predictor.request(predictor.template.placeholder_item))

    def reply_tokens(self, model: Model) -> float | None:
        """Returns the mean length of this model's replies so far, if there have been any."""
        seen = self.client(model).replies_seen if isinstance(model, LanguageModel) else Usage()
        return seen.output_tokens / seen.calls if seen.calls else None

    def forecast(self, predictor: Predictor, items: Iterable[Item]) -> Estimate:
        """Estimates the calls that will be made, at the length of the replies seen so far."""
        if not isinstance(model := predictor.model, LanguageModel):
            return Estimate()
        client = self.client(model)
        unpaid = client.to_be_sent(_distinct(predictor.asked_about(items)), predictor.request)
        if model.runs_here:
            estimate = self.forecast_here(predictor, unpaid)
            if estimate.calls and model not in self._loads_forecast:
                self._loads_forecast.add(model)
                loading = cast(InProcessProvider, client.provider).seconds_to_load()
                estimate += Estimate(seconds=loading)
            return estimate
        usage = likely_usage(predictor, unpaid)
        # Only now have all the cached replies been seen.
        if (each_reply := self.reply_tokens(model)) is not None:
            usage = usage.model_copy(update={"output_tokens": int(usage.calls * each_reply)})
        return Estimate.of(usage, model.price, batched=client.batched)

    def forecast_here(self, predictor: Predictor, asked: Iterable[Item]) -> Estimate:
        """Has a model that runs on this machine plan a pass, from a sample of its rows."""
        assert isinstance(predictor.model, LanguageModel)
        client, draw = self.client(predictor.model), random.Random(0)
        # The rows may be too many to hold, so they are counted as they go by.
        numbers = count()
        numbered = zip(asked, numbers, strict=False)
        if not (sample := heapq.nsmallest(_ROWS_PLANNED, numbered, key=lambda _: draw.random())):
            return Estimate()
        calls, bodies = next(numbers), [client.body(predictor.request(item)) for item, _ in sample]
        work = cast(InProcessProvider, client.provider).forecast(bodies, calls)
        return Estimate(calls, round(work.tokens), seconds=work.seconds)

    def announce(
        self, work: str, estimates: Iterable[Estimate], notices: Iterable[str] = ()
    ) -> Estimate:
        total, note = sum(estimates, Estimate()), None
        if self._clients:
            note = f"Forecast of the calls to be made, at the prices of {prices_date()}: {total}"
        self._caller.tell("planned", work, note=note, estimate=total)
        for notice in dict.fromkeys(notices):
            self._caller.notice(notice)
        return total

    def require_room(self, expected: Estimate) -> None:
        """Refuses work that cannot finish, since part of the answers would be of no use."""
        amount = Amount(expected.tokens, expected.cost or 0)
        if expected.calls and (refusal := self.meter.refusal(amount)):
            raise refusal

    def begin_step(self, step: object, earlier: Amount) -> None:
        """Counts anew, from what this step of the job had spent before it was cut short."""
        payer = f"{self._job}:{step}"
        usage, cost = self.cache.paid_by(payer) if self._clients else (Usage(), 0)
        self.meter.begin(payer, earlier, usage, cost)
        self._taken = Usage(), 0.0

    def paid(self) -> Paid:
        is_known = all(model.price for model in self._classifiers)
        cost = round_score(self.meter.dollars) if is_known else None
        return Paid(usage=self.meter.usage, cost=cost)

    def take_paid(self) -> Paid:
        """Returns what was paid since this was last taken, or since the step began."""
        (usage, dollars), total = self._taken, self.paid()
        self._taken = total.usage, total.cost or 0
        cost = None if total.cost is None else round_score(total.cost - dollars)
        return Paid(usage=total.usage - usage, cost=cost)

    def take_bill(self, model: Model) -> Bill | None:
        """Returns the bill since it was last taken, or `None` for a model that is not counted."""
        if not isinstance(model, LanguageModel):
            return None
        client = self.client(model)
        bill, client.bill = client.bill, Bill()
        return bill

    def take_notices(self) -> list[str]:
        """Returns what the models and their servers have reported since the last time."""
        notices, self._notices = self._notices, []
        return list(dict.fromkeys(notices))

    def _predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        asked = [*predictor.asked_about(items)]
        distinct = list(dict.fromkeys(asked))
        given = self._classifier(predictor.model).predict(predictor, distinct, progress)
        progress(len(asked) - len(distinct))
        known = dict(zip(distinct, given, strict=True))
        own = [known[item] for item in asked]
        if predictor.template.setup.swap is None:
            return predictor.decided(own)
        pairs = zip(own[::2], own[1::2], strict=True)
        return predictor.decided([combined(*pair, predictor.template) for pair in pairs])

    def _reused(self) -> int:
        functions = [c for c in self._classifiers.values() if isinstance(c, FunctionClassifier)]
        return sum(c.reused for c in self._clients.values()) + sum(c.reused for c in functions)

    def _asking_afresh(self, predictor: Predictor) -> Callable[[Sequence[Item]], Answers]:
        classifier, axis = self._classifier(predictor.model), predictor.template.primary

        def ask(items: Sequence[Item]) -> Answers:
            with classifier.afresh():
                given = self._predict(replace(predictor, is_candidate=True), items, no_progress)
            return [prediction.labels.get(axis) for prediction in given]

        return ask

    def _retire_cache(self, model: Model) -> None:
        classifier = self._classifier(model)
        if isinstance(model, LanguageModel):
            self.client(model).retire_cache()
        elif isinstance(classifier, FunctionClassifier) and classifier.store:
            classifier.store.retire()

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
        return FunctionClassifier(code, self._answer_store(model), self.callbacks)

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


def _distinct(items: Iterable[Item]) -> Iterator[Item]:
    seen: set[int] = set()
    for item in items:
        if hash(item) not in seen:
            yield item
        if len(seen) < _ROWS_REMEMBERED:
            seen.add(hash(item))
