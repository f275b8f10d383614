"""Hands calls to a model that runs in this process, all at once so that it can batch them."""

import time
from dataclasses import dataclass, replace

from loop.events import Callbacks
from loop.models.account import Account
from loop.models.budget import Amount
from loop.models.calls import Call, Receiver
from loop.models.failures import RequestRejected
from loop.models.providers.protocol import InProcessProvider
from loop.models.replies import reply_of


@dataclass(frozen=True)
class InProcessSender:
    provider: InProcessProvider
    account: Account
    callbacks: Callbacks

    def send(self, calls: list[Call], receive: Receiver) -> None:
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
        self.callbacks.check()
        if refusal := self.account.meter.refusal(Amount(tokens)):
            raise refusal
