"""A client whose replies, cached or fresh, all come from the model as it is now."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from loop.errors import ModelChanged
from loop.inference.identity import PROBED_ROWS, drifted, renamed
from loop.models.calls import Call
from loop.models.client import Client, Hit
from loop.models.messages import Reply

# Asked again when a second name appears, to tell a change from a server that mixes models.
_WITNESSES = 6


class CheckedClient(Client):
    def __init__(self, *, job: str, is_pinned: bool, **options: Any) -> None:
        """`is_pinned` says that the cache's keys already tell one model from another."""
        super().__init__(**options)
        self.served_models: list[str] = []
        """Those that stand behind this job's answers."""
        self.reused = 0
        self._own_steps = f"{job}:"
        self._opened_at = self._account.cache.last_call()
        self._left_to_probe = self._left_to_replace = 0 if is_pinned else PROBED_ROWS
        self._witnesses: list[Call] = []
        self._is_mixed = False

    def retire_cache(self) -> None:
        self._account.cache.retire(self._model_key)

    def _current(self, hits: list[Hit], asked: int) -> list[Hit]:
        checked = [hit for hit in hits if hit[0].reading]
        foreign = [hit for hit in checked if not self._is_own(hit)]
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

    def _is_own(self, hit: Hit) -> bool:
        """The check before the verdict covers what this job paid for."""
        cached = hit[1]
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
