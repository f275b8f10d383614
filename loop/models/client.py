"""The client, which puts a provider behind the reply cache, the budgets and the retries."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

from loop.errors import LoopError
from loop.events import Callbacks
from loop.models.batch import BatchSender
from loop.models.budget import Account, Amount, Bill, Meter
from loop.models.cache import CachedReply, reply_key
from loop.models.calls import Call, Delivery, Progress, Receiver, Sender, no_progress
from loop.models.failures import RequestRejected
from loop.models.live import LiveSender
from loop.models.messages import Reply, Request
from loop.models.model import open_provider
from loop.models.providers.protocol import BatchProvider, Body, InProcessProvider
from loop.models.replies import reply_of
from loop.runlog.setup import Price

# No context is smaller. Below it, a low count is a server that leaves cached tokens out.
_LEAST_CONTEXT = 500
# English runs to about four characters a token, and no text to this many.
_MOST_CHARS_PER_TOKEN = 7
# So many requests that differ by so many characters do not have one count by chance.
_LEAST_REQUESTS_AT_CEILING = 5
_LEAST_LENGTH_SPREAD = 1000
DEFAULT_CONCURRENCY = 8
_EXAMPLE_TURNS = "example turns"

# Extracts what matters, such as the label, from the reply to the request at a given position.
Reading = Callable[[int, Reply], object]
Hit = tuple[Call, CachedReply]


class CutPromptDetector:
    """Notices a server that drops the part of a prompt that does not fit its context."""

    def __init__(self) -> None:
        self._highest_count = 0
        self._lengths_at_highest: set[int] = set()
        self._warned = False

    def warning(self, request: Request, reply: Reply) -> str | None:
        """Returns a warning for the first reply that counts too few input tokens."""
        counted = reply.usage.tokens - reply.usage.output_tokens
        if self._warned or counted < _LEAST_CONTEXT:
            return None
        length = len(" ".join(request.prose.split()))
        if length <= counted * _MOST_CHARS_PER_TOKEN and not self._is_ceiling(counted, length):
            return None
        self._warned = True
        return (
            f"the server counted {counted:,} input tokens for a request of {length:,} characters, "
            "so it seems to be cutting the prompt to fit its context. Raise the context: "
            "OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, Context Length in LM Studio"
        )

    def _is_ceiling(self, counted: int, length: int) -> bool:
        """Says whether requests of very different lengths share the highest count so far."""
        if counted < self._highest_count:
            return False
        if counted > self._highest_count:
            self._highest_count, self._lengths_at_highest = counted, set()
        lengths = self._lengths_at_highest
        lengths.add(length)
        return (
            len(lengths) >= _LEAST_REQUESTS_AT_CEILING
            and max(lengths) - min(lengths) > _LEAST_LENGTH_SPREAD
        )


@dataclass(frozen=True)
class InProcessSender:
    """Hands calls to a model in this process all at once, so that it can batch them."""

    provider: InProcessProvider
    account: Account
    callbacks: Callbacks
    sample: int

    def send(self, calls: list[Call], receive: Receiver) -> None:
        # Neighbours that begin alike are computed together. Rounding depends on a row's place among
        # them, so the next sample goes backwards, and shows how much the answers vary by that.
        calls = sorted(calls, key=lambda call: call.request.prose, reverse=self.sample % 2 == 1)
        outcomes = self.provider.send_all([call.body for call in calls], self._reserve)
        started, has_warned = time.monotonic(), False
        for done, (call, outcome) in enumerate(zip(calls, outcomes, strict=True), 1):
            if isinstance(outcome, RequestRejected):
                if not has_warned:
                    has_warned = True
                    self.callbacks.notice(f"a row gets no answer, since {outcome.reason}")
                receive(call, outcome)
                continue
            seconds = (time.monotonic() - started) / done
            reply = self.account.priced(replace(reply_of(outcome, call.request), seconds=seconds))
            self.account.pay(reply, call.key if call.may_reuse(reply) else None)
            receive(call, reply)

    def _reserve(self, tokens: int) -> None:
        while self.provider.notices:
            self.callbacks.notice(self.provider.notices.pop(0))
        self.callbacks.check()
        if refusal := self.account.meter.refusal(Amount(tokens)):
            raise refusal


class Client:
    """Answers requests from the cache where it can, and from one model where it must."""

    def __init__(
        self,
        name: str,
        price: Price | None,
        meter: Meter,
        concurrency: int,
        retries: int,
        callbacks: Callbacks | None = None,
        batched: bool = False,
        sample: int = 0,
    ) -> None:
        """Opens the model. With a new `sample` number, no earlier cached reply is used."""
        self.name = name
        self.provider = provider = open_provider(name)
        self.batched = batched
        self.bill = Bill()
        self._sample = sample
        self.callbacks = callbacks or Callbacks()
        self._account = Account(meter, price, batched)
        self._live: Sender = LiveSender(
            provider, self._account, self.callbacks, concurrency, retries
        )
        self._is_in_process = hasattr(provider, "send_all")
        if self._is_in_process:
            local = cast(InProcessProvider, provider)
            self._live = InProcessSender(local, self._account, self.callbacks, sample)
        self._sender: Sender = self._live
        if batched:
            batches = cast(BatchProvider, provider)
            self._sender = BatchSender(batches, self._account, self.callbacks, retries)
        self._is_afresh = False
        # The cache is told of a change by this, since the endpoint may hold credentials.
        self._model_key = reply_key(provider.endpoint, {"model": name}, 0)
        self._cut_prompts = CutPromptDetector()
        self._last_answered: Call | None = None
        # This says whether the server takes each `_optional_part`. One not listed is untried.
        self._takes: dict[str, bool] = {}

    def body(self, request: Request) -> Body:
        """Returns exactly what is sent for this request, after any fallback."""
        return self.provider.body(self._as_sent(request))

    def complete(
        self,
        requests: Sequence[Request],
        progress: Progress = no_progress,
        usable: Callable[[Reply], bool] | None = None,
        reading: Reading | None = None,
    ) -> list[Reply]:
        """Returns a reply to every request, or raises. Replies that arrived stay in the cache.

        A reply that `usable` rejects is charged and returned, but never taken from the cache.
        """
        replies: dict[int, Reply] = {}

        def deliver(position: int, reply: Reply) -> None:
            replies[position] = reply
            if not self._is_afresh:
                self.bill.add(reply)
            progress(1)

        def answer_the_rest() -> None:
            rest = {at: request for at, request in enumerate(requests) if at not in replies}
            self._answer(rest, usable or (lambda _: True), reading, deliver)

        self._with_fallbacks(answer_the_rest, requests)
        return [replies[position] for position in range(len(requests))]

    def is_cached(self, request: Request) -> bool:
        key = self._key(request, self.body(request))
        return self._account.cache.get(key, "", self._model_key) is not None

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Sends every request live while the context lasts, and keeps no reply for later."""
        before = self._sender, self._is_afresh
        self._sender, self._is_afresh = self._live, True
        try:
            yield
        finally:
            self._sender, self._is_afresh = before

    def forget(self, requests: Iterable[Request]) -> None:
        """Takes the replies to these requests out of use, so that they are asked for again."""
        self._account.cache.forget(self._key(r, self.body(r)) for r in requests)

    def close(self) -> None:
        self.provider.close()
        if lost := self._account.close():
            self.callbacks.notice(lost)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_fallbacks(self, attempt: Callable[[], None], requests: Sequence[Request]) -> None:
        """Runs `attempt`, and rewrites the requests if the server rejects them all."""
        try:
            attempt()
        except RequestRejected as rejection:
            before = self.body(requests[0])
            change = self.provider.adapt(rejection)
            if change and self.body(requests[0]) != before:
                self.callbacks.notice(f"the server said {rejection.reason}. From now on, {change}")
                return self._with_fallbacks(attempt, requests)
            # A part that has worked stays, or one run's scores would come from two classifiers.
            untried = {*filter(None, map(_optional_part, requests))} - self._takes.keys()
            if not untried:
                raise
            self._takes |= dict.fromkeys(untried, False)
            try:
                self._with_fallbacks(attempt, requests)
            except RequestRejected:
                for part in untried:
                    del self._takes[part]
                raise
            self.callbacks.notice(
                f"the server rejects examples as turns ({rejection.reason}), so they are added "
                "to the instructions"
                if _EXAMPLE_TURNS in untried
                else f"the server rejects the reply's schema ({rejection.reason}), so JSON is "
                "asked for in words, and nothing enforces it"
            )

    def _answer(
        self,
        requests: dict[int, Request],
        usable: Callable[[Reply], bool],
        reading: Reading | None,
        deliver: Callable[[int, Reply], None],
    ) -> None:
        calls: dict[str, Call] = {}
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, request in requests.items():
            body = self.body(request)
            key = self._key(request, body)
            read = partial(reading, position) if reading else None
            reusable = _never if self._is_afresh else usable
            calls[key] = Call(key, self._as_sent(request), body, reusable, read)
            positions[key].append(position)

        def deliver_to_all(call: Call, reply: Reply) -> None:
            if reply.usage.calls:
                self._learn_from(call, reply)
            for position in positions[call.key]:
                deliver(position, reply)

        if isinstance(self._sender, BatchSender):
            self._sender.collect_earlier(calls)
        hits = self._current(self._hits(calls.values()), len(calls))
        for call, cached in hits:
            deliver_to_all(call, cached.reply)
        answered = {call.key for call, _ in hits}
        if unanswered := [call for call in calls.values() if call.key not in answered]:
            # In-process models encode a shared prefix once, so this estimate is too high for them.
            if not self._is_in_process:
                self._account.refuse_if_hopeless(call.request for call in unanswered)
            self._send(unanswered, deliver_to_all, some_answered=bool(hits))

    def _hits(self, calls: Iterable[Call]) -> list[Hit]:
        cache, payer = self._account.cache, self._account.meter.payer
        found = ((call, cache.get(call.key, payer, self._model_key)) for call in calls)
        return [(call, hit) for call, hit in found if hit and call.may_reuse(hit.reply)]

    def _current(self, hits: list[Hit], asked: int) -> list[Hit]:
        """Keeps the cached replies that the model would still give. A subclass checks that."""
        return hits

    def _send(
        self, calls: list[Call], deliver: Callable[[Call, Reply], None], *, some_answered: bool
    ) -> None:
        Delivery(calls, self._sender, deliver, self._last_answered, some_answered).run()

    def _learn_from(self, call: Call, reply: Reply) -> None:
        self._last_answered = call
        self._account.measure(call.request, reply.usage)
        if part := _optional_part(call.request):
            self._takes[part] = True
        if not self._is_in_process and (warning := self._cut_prompts.warning(call.request, reply)):
            self.callbacks.notice(warning)

    def _as_sent(self, request: Request) -> Request:
        if all(self._takes.values()) or self._takes.get(_optional_part(request), True):
            return request
        if rewrite := request.body_with_text_examples:
            return replace(request, own_body=rewrite(), body_with_text_examples=None)
        return replace(request.with_schema_in_words(), schema=None)

    def _key(self, request: Request, body: Body) -> str:
        if request.axes and (body.get("logprobs") or body.get("top_logprobs")):
            # The reply is stored with probabilities that hold only for these labels.
            body = {"body": body, "axes": [vars(axis) for axis in request.axes]}
        return reply_key(self.provider.endpoint, body, request.sample + self._sample)


def _never(_: Reply) -> bool:
    return False


def _optional_part(request: Request) -> str:
    """Names what we added to a request that can be said in words instead, or returns `""`."""
    if request.own_body:
        return _EXAMPLE_TURNS if request.body_with_text_examples else ""
    return json.dumps(request.schema) if request.schema else ""


def require_price(model: str, price: Price | None) -> None:
    if price is None:
        raise LoopError(
            f"the price of {model} is unknown, so a cost budget cannot be kept. "
            "Give its price in a file named by LOOP_PRICES, or use a token budget"
        )
