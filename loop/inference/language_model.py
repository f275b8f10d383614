"""Classifies rows with a language model.

A reply that gives no answer gets a second chance where another request could help. If nearly all
replies are unusable, the work stops with the setting to change.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from loop.errors import LoopError, RequestFault
from loop.inference.classifier import MORE_ROOM, Predictor
from loop.inference.template import Prediction, RequestTemplate
from loop.models.calls import ADVICE as REJECTION_ADVICE
from loop.models.calls import AllRejected, Progress
from loop.models.client import Client
from loop.models.failures import RequestRejected, quotable
from loop.models.live import Outage
from loop.models.messages import Reply, Request
from loop.models.replies import is_empty_or_off_schema
from loop.runlog.records import Item, SecondRequest

# Fewer replies than this show nothing.
_LEAST_REPLIES = 5
_NEARLY_ALL = 0.9
# The opening of a pass is the first call, which goes alone, and sixteen more.
OPENING_ROWS = 17
# A batch of its own for the opening can take an hour, which only a large pass is worth.
_LEAST_ROWS_TO_SPLIT_A_BATCH = 500

_MODEL_FAULTS = {
    "truncated": (
        "were cut off",
        "Raise max_tokens or lower the effort, in the task's request if it has one and otherwise "
        "under [reply] in task.toml, and start again",
    ),
    "refused": ("were refusals", "Reword the prompt or give another --model, and start again"),
    "outside_labels": (
        "held none of the labels",
        "Name the labels in the prompt, or set `format` under [reply] in task.toml, and the "
        "axis's reply_field or reply_pattern; then start again",
    ),
}
_SERVER_FAULTS = {
    "empty": ("were empty", "Look at the server's log, or give another --model"),
    "off_schema": (
        "could not be held to the schema",
        "On so many rows at once, that is an outage: try again later",
    ),
    "garbled": ("were not valid text", "Look at the server's log, or give another --model"),
    **{str(cause): ("were rejections", advice) for cause, advice in REJECTION_ADVICE.items()},
}


@dataclass(frozen=True)
class Exchange:
    """One row's request and its reply."""

    template: RequestTemplate
    item: Item
    request: Request
    reply: Reply
    second_request: SecondRequest | None = None

    @cached_property
    def answer(self) -> Prediction:
        answer = self.template.read_reply(self.reply, self.item)
        return replace(answer, second_request=self.second_request)

    @property
    def fault(self) -> str | None:
        if is_empty_or_off_schema(self.reply, self.request) and self.reply.finish == "complete":
            return "empty"
        return self.answer.cause

    @property
    def is_prose(self) -> bool:
        """Says whether this is a whole reply that no enforced schema would have let through."""
        opening = self.reply.text.strip()[:1]
        is_whole = self.reply.finish == "complete"
        is_ours = self.request.schema is not None and not self.request.own_body
        return is_whole and is_ours and opening not in '{["'


def ignores_schema(exchanges: Sequence[Exchange]) -> bool:
    return sum(exchange.is_prose for exchange in exchanges) > len(exchanges) / 2


def why_to_stop(exchanges: Sequence[Exchange], *, blame_model: bool) -> str | None:
    """If nearly all replies are unusable, quotes one and names the setting to change."""
    faults = _SERVER_FAULTS | _MODEL_FAULTS if blame_model else _SERVER_FAULTS
    unusable = [exchange for exchange in exchanges if exchange.fault in faults]
    if len(exchanges) < _LEAST_REPLIES or len(unusable) < _NEARLY_ALL * len(exchanges):
        return None
    ((fault, count),) = Counter(exchange.fault for exchange in unusable).most_common(1)
    example = next(exchange.reply for exchange in unusable if exchange.fault == fault)
    what, advice = faults[fault or ""]
    quoted = quotable(example.detail or example.text)[:120]
    return (
        f"stopped early: {len(unusable):,} of {len(exchanges):,} replies gave no answer, and "
        f"{'all' if count == len(unusable) else count} {what}. One was {quoted!r}. {advice}"
    )


class LanguageClassifier:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._screened: set[str] = set()
        self._noticed: set[str] = set()

    def predict(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Prediction]:
        is_screened = not predictor.is_candidate and predictor.prompt not in self._screened
        stays_whole = self._client.batched and len(items) <= _LEAST_ROWS_TO_SPLIT_A_BATCH
        opening = OPENING_ROWS if is_screened and not stays_whole else len(items)
        exchanges = self._ask(predictor, items[:opening], progress)
        self._stop_if_unusable(exchanges, blame_model=is_screened)
        self._screened.add(predictor.prompt)
        _require_logprobs(predictor, exchanges)
        if rest := self._ask(predictor, items[opening:], progress):
            self._stop_if_unusable(rest, blame_model=False)
        exchanges += rest
        self._notice_missing_probabilities(predictor, exchanges)
        return [exchange.answer for exchange in exchanges]

    def afresh(self) -> AbstractContextManager[None]:
        return self._client.afresh()

    def _ask(
        self, predictor: Predictor, items: Sequence[Item], progress: Progress
    ) -> list[Exchange]:
        requests = [*map(predictor.request, items)]

        def reading(at: int, reply: Reply) -> object:
            return Exchange(predictor.template, items[at], requests[at], reply).answer.labels

        replies = self._client.complete(requests, progress, reading=reading)
        exchanges = [
            Exchange(predictor.template, *each)
            for each in zip(items, requests, replies, strict=True)
        ]
        if unknown := next((reply for reply in replies if reply.finish == "rejected"), None):
            self._notice_once(
                f"the server takes other rows, but rejects one: {unknown.detail}", "row"
            )
        if ignores_schema(exchanges):
            self._notice_once(
                "the server does not enforce the reply's schema, so JSON is asked for in words, "
                "and replies are read as the model wrote them"
            )
            exchanges = self._ask_again(exchanges, "schema_in_words", _in_words)
        return self._ask_again(exchanges, "more_room", self._with_more_room)

    def _ask_again(
        self,
        exchanges: list[Exchange],
        kind: SecondRequest,
        rewrite: Callable[[Exchange], Request | None],
    ) -> list[Exchange]:
        """Asks again about each unanswered row for which `rewrite` gives another request."""
        again = {
            at: request
            for at, exchange in enumerate(exchanges)
            if exchange.answer.cause and (request := rewrite(exchange))
        }
        try:
            replies = self._client.complete(list(again.values()))
        except (RequestRejected, AllRejected):  # The model has no more room to give.
            return exchanges
        better = {
            at: replace(exchanges[at], request=request, reply=reply, second_request=kind)
            for (at, request), reply in zip(again.items(), replies, strict=True)
            if reply.usage.calls
        }
        return [better.get(at, exchange) for at, exchange in enumerate(exchanges)]

    def _with_more_room(self, exchange: Exchange) -> Request | None:
        request = exchange.request
        if exchange.reply.finish != "truncated" or request.exact_max_tokens:
            return None
        room = MORE_ROOM * self._client.provider.output_limit(request)
        self._notice_once(
            f"a reply that is cut off is asked for again with room for {room:,} tokens. If that "
            "is common, set max_tokens under [reply] in task.toml, and pay only once"
        )
        return replace(request, max_tokens=room, exact_max_tokens=True)

    def _stop_if_unusable(self, exchanges: list[Exchange], *, blame_model: bool) -> None:
        if reason := why_to_stop(exchanges, blame_model=blame_model):
            # The fault may be the server's, and then a resumed run must not find these replies.
            self._client.forget(each.request for each in exchanges if each.answer.cause)
            if any(each.reply.finish == "off_schema" for each in exchanges):
                raise Outage(reason)
            is_servers = all(each.fault in (None, "empty", "garbled") for each in exchanges)
            raise LoopError(reason) if is_servers else RequestFault(reason)

    def _notice_missing_probabilities(self, predictor: Predictor, asked: list[Exchange]) -> None:
        answered = [each for each in asked if each.request.logprobs and not each.answer.cause]
        axis = predictor.template.primary
        if missing := sum(axis not in each.answer.probabilities for each in answered):
            self._notice_once(
                f"{missing:,} of {len(answered):,} answers have no probabilities, since the "
                "server's tokens do not show what else the model might have written there",
                "probabilities",
            )

    def _notice_once(self, notice: str, topic: str = "") -> None:
        if (topic or notice) not in self._noticed:
            self._noticed.add(topic or notice)
            self._client.callbacks.notice(notice)


def _require_logprobs(predictor: Predictor, exchanges: list[Exchange]) -> None:
    template = predictor.template
    answered = [each.reply for each in exchanges if not each.answer.cause]
    # An axis is listed, though perhaps with nothing, wherever the server sent its tokens.
    has_any = any(template.primary in reply.probabilities for reply in answered)
    if not template.setup.reply.logprobs or has_any or len(answered) < 5:
        return
    cause = "the server sent no log-probabilities"
    if template.axes[template.primary].takes_several:
        cause = "a list of labels says nothing of those that it leaves out"
    raise LoopError(
        f"{predictor.model.name} gives no probabilities here: {cause}. Run without --logprobs"
    )


def _in_words(exchange: Exchange) -> Request | None:
    return exchange.request.with_schema_in_words() if exchange.is_prose else None
