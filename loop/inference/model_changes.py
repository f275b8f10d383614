"""This module judges from about 20 fresh calls whether a model is still the one that gave some
answers.

A model that samples also differs from its earlier answers, but then it differs from itself when it
is asked twice now. A model that has changed differs steadily. docs/methods.md gives the rates.
"""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from typing import Any, TypeVar

from loop.axes.axis import Axis
from loop.errors import ModelChanged
from loop.metrics.comparison import compare, verdict_of
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import Objective
from loop.models.cache import CachedReply
from loop.models.calls import Call
from loop.models.client import Client, Hit
from loop.models.messages import Reply, Request
from loop.runlog.setup import Usage

PROBED_ROWS = 12
MOST_CALLS = 20
_DISCORDANT_ROWS = 8
_LEAST_FLIPS = 4
_DRAWS = 999
# Of 12 answers that carry a real gain, the earlier prompt repeats more than this.
_MOST_REPEATED = 2
# These many calls are made again when a second name appears, to tell a change from a mixture.
_WITNESSES = 6

T = TypeVar("T")
# Asks the model about these rows now. A row may come twice, and is then asked twice.
Ask = Callable[[Sequence[T]], Sequence[object]]


def renamed(before: Collection[str], now: Collection[str]) -> str | None:
    """Returns the evidence, if the server now names none of the models that it named before."""
    if not (before and now) or set(before) & set(now):
        return None
    return f"the server named {' and '.join(sorted(before))}, and now {' and '.join(sorted(now))}"


def drifted(stored: Sequence[tuple[T, object]], ask: Ask[T]) -> str | None:
    """Returns the evidence, if the model steadily gives other answers than the stored ones.

    `stored` holds rows and their answers, in random order.
    """
    rows, before = [row for row, _ in stored], [answer for _, answer in stored]
    now = list(ask(rows[:PROBED_ROWS]))
    if _count_differing(before, now) == 1:  # One row says too little either way.
        now += ask(rows[PROBED_ROWS : PROBED_ROWS + 4])
    differing = [at for at, answer in enumerate(now) if answer != before[at]]
    if len(differing) < 2:
        return None
    repeated = list(islice(cycle(differing), MOST_CALLS - len(now)))
    wavered = _count_differing([now[at] for at in repeated], ask([rows[at] for at in repeated]))
    if len(differing) < 2 + 3 * wavered:
        return None
    return f"it now answers {len(differing)} of {len(now)} requests differently"


def changed_between(
    discordant: Sequence[tuple[T, object, object]],
    ask_older: Ask[T],
    ask_newer: Ask[T],
    find_decisive: Callable[[], Sequence[tuple[T, object, object]]],
) -> str | None:
    """Returns the evidence, if two prompts' answers differ because the model changed between them.

    `discordant` holds the rows where they differ, with both answers, in random order. If a change
    made those, the older prompt no longer gives its answers there, while the newer one does.
    `find_decisive` gives the ones that carry a verdict, which falls if they fail to repeat.
    """
    sample = discordant[:_DISCORDANT_ROWS]
    if len(sample) < _LEAST_FLIPS:
        return None
    now = ask_older([row for row, _, _ in sample])
    flipped = [(row, new) for (row, older, _), new in zip(sample, now, strict=True) if new != older]
    if len(flipped) >= _LEAST_FLIPS - 1 and (decisive := find_decisive()):
        more = list(islice(cycle(decisive), MOST_CALLS - _DISCORDANT_ROWS))
        answers = _one_at_a_time(ask_older, [(row, older) for row, older, _ in more])
        if _at_most(_MOST_REPEATED, answers):
            return (
                "the earlier prompt no longer gives most of the answers that the verdict rests on"
            )
    if len(flipped) < _LEAST_FLIPS:
        return None
    steady = chain(
        _one_at_a_time(ask_newer, [(row, newer) for row, _, newer in sample]),
        _one_at_a_time(ask_older, flipped[:_LEAST_FLIPS]),
    )
    if _at_most((len(flipped) - _LEAST_FLIPS) // 2, (not is_same for is_same in steady)):
        return (
            f"where the two prompts differed, the earlier one now answers {len(flipped)} of "
            f"{len(sample)} rows differently"
        )
    return None


def decisive_rows(
    objective: Objective, axis: Axis, truth: Sequence[Value], answers: tuple[Answers, Answers]
) -> list[int]:
    """Returns the rows that went the verdict's way, if there is a verdict."""
    verdict = verdict_of(compare(truth, *answers, objective, draws=_DRAWS))
    if verdict == "no_detectable_change":
        return []
    return axis.fixed(truth, *(answers if verdict == "improved" else answers[::-1]))


def _one_at_a_time(ask: Ask[T], expected: Sequence[tuple[T, object]]) -> Iterator[bool]:
    """Yields whether each row gets its answer again, and asks about a row only when needed."""
    return (ask([row])[0] == answer for row, answer in expected)


def _at_most(most: int, flags: Iterable[bool]) -> bool:
    return len(list(islice(filter(None, flags), most + 1))) <= most


def _count_differing(these: Sequence[object], those: Sequence[object]) -> int:
    return sum(this != that for this, that in zip(these, those, strict=False))


class CheckedClient(Client):
    """This client's replies, cached or fresh, all come from the model as it is now."""

    def __init__(self, *, job: str, is_pinned: bool, **options: Any) -> None:
        """Opens a client. For a model that `is_pinned`, the cache's keys tell its
        versions apart.
        """
        super().__init__(**options)
        self.served_models: list[str] = []
        """These models stand behind this job's answers."""
        self.replies_seen = Usage()
        """This counts a classifier's replies so far, cached or fresh, to learn their length."""
        self.reused = 0
        self._own_steps = f"{job}:"
        self._opened_at = self._account.cache.last_call()
        self._is_pinned = is_pinned
        self.distrust_cache()
        self._witnesses: list[Call] = []
        self._is_mixed = False

    def distrust_cache(self) -> None:
        """Has the next cached replies checked too, since they may be older than the last ones."""
        self._left_to_probe = self._left_to_replace = 0 if self._is_pinned else PROBED_ROWS

    def to_be_sent(self, items: Iterable[T], request_of: Callable[[T], Request]) -> Iterator[T]:
        """Yields the items that will cost a call: those not cached, and a few to check the rest."""
        cache, payer = self._account.cache, self._account.meter.payer
        left_to_probe = 0 if self._is_pinned else PROBED_ROWS
        for item in items:
            request = request_of(item)
            cached = cache.get(self._key(request, self.body(request)), payer, self._model_key)
            if cached:
                self.replies_seen += cached.reply.usage
            if cached is None:
                yield item
            elif left_to_probe and not self._is_own(cached):
                left_to_probe -= 1
                yield item

    def retire_cache(self) -> None:
        self._account.cache.retire(self._model_key)

    def _current(self, hits: list[Hit], asked: int) -> list[Hit]:
        checked = [hit for hit in hits if hit[0].reading]
        self.replies_seen = sum((hit.reply.usage for _, hit in checked), self.replies_seen)
        foreign = [hit for hit in checked if not self._is_own(hit[1])]
        if self._left_to_probe > 0 and 0 < len(foreign) == asked <= self._left_to_replace:
            # Checking so few replies would cost as much as asking for them again.
            self._left_to_replace -= asked
            self._account.cache.forget(call.key for call, _ in foreign)
            return []
        if foreign and self._left_to_probe > 0 and (evidence := self._probe(foreign)):
            self.retire_cache()
            self.callbacks.notice(
                f"{self.name} has changed since its replies were cached ({evidence}), so they are "
                "asked for again"
            )
            return []
        if not self.served_models:
            self.served_models = _names([hit.reply for _, hit in checked])
        stale = {call.key for call, hit in checked if self._is_of_another(hit.reply)}
        if stale:
            self._account.cache.forget(stale)
        self.reused += sum(call.key not in stale for call, _ in foreign)
        return [hit for hit in hits if hit[0].key not in stale]

    def _send(
        self, calls: list[Call], deliver: Callable[[Call, Reply], None], *, some_answered: bool
    ) -> None:
        names: list[str] = []

        def note(call: Call, reply: Reply) -> None:
            if call.reading:
                self.replies_seen += reply.usage
            if call.reading and (name := reply.served_model):
                self.served_models = self.served_models or [name]
                if name not in self.served_models:
                    names.append(name)
                elif len(self._witnesses) < _WITNESSES:
                    self._witnesses.append(call)
            deliver(call, reply)

        super()._send(calls, note, some_answered=some_answered)
        if names:
            self._require_mixture(self._witnesses or calls[:_WITNESSES], names)

    def _is_own(self, cached: CachedReply) -> bool:
        """Says whether this job paid for a reply, which the check before its verdict covers."""
        is_recent = cached.number > self._opened_at or bool(self._sample)
        return is_recent or cached.payer.startswith(self._own_steps)

    def _is_of_another(self, reply: Reply) -> bool:
        return not self._is_mixed and reply.served_model not in (None, *self.served_models)

    def _probe(self, hits: list[Hit]) -> str | None:
        sample = random.Random(0).sample(hits, min(len(hits), 2 * PROBED_ROWS))
        self._left_to_probe -= len(sample)
        fresh: list[Reply] = []

        def ask(calls: Sequence[Call]) -> list[object]:
            replies = self._ask_afresh(calls)
            fresh.extend(replies)
            return [_read(*pair) for pair in zip(calls, replies, strict=True)]

        stored = [(call, _read(call, hit.reply)) for call, hit in sample]
        evidence = drifted(stored, ask)
        before, now = _names([hit.reply for _, hit in hits]), _names(fresh)
        if change := renamed(self.served_models, now):
            raise self._changed(change)
        self.served_models = list(dict.fromkeys([*self.served_models, *now]))
        self._is_mixed = self._is_mixed or len(now) > 1
        return renamed(before, now) or evidence

    def _require_mixture(self, witnesses: Sequence[Call], new_names: list[str]) -> None:
        if not self._is_mixed:
            now = _names(self._ask_afresh(witnesses))
            if change := renamed(self.served_models, now):
                raise self._changed(change)
            self._is_mixed = True
            self.callbacks.notice(f"the server answers {self.name} with several models")
        self.served_models = list(dict.fromkeys([*self.served_models, *new_names]))

    def _ask_afresh(self, calls: Sequence[Call]) -> list[Reply]:
        replies: dict[str, Reply] = {}
        apart = [
            replace(call, key=str(at), usable=lambda _: False) for at, call in enumerate(calls)
        ]
        with self.afresh():
            super()._send(
                apart, lambda call, reply: replies.update({call.key: reply}), some_answered=False
            )
        return [replies[call.key] for call in apart]

    def _changed(self, evidence: str) -> ModelChanged:
        return ModelChanged(
            f"{self.name} changed while it was being measured ({evidence}), and answers of two "
            "models cannot be compared. Start again: the old model's replies will not be reused"
        )


def _read(call: Call, reply: Reply) -> object:
    return call.reading(reply) if call.reading else None


def _names(replies: Sequence[Reply]) -> list[str]:
    return list(dict.fromkeys(filter(None, (reply.served_model for reply in replies))))
