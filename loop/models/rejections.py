"""Tells a rejection that belongs to one request from one that would hit them all."""

from collections.abc import Callable
from dataclasses import replace

from loop.errors import LoopError
from loop.models.calls import Call, Sender
from loop.models.failures import RequestRejected
from loop.models.messages import Reply

# So many rejections before the first reply mean that the server takes nothing.
_MOST_EXPLAINED = 20
_MOST_UNEXPLAINED = 3


class Delivery:
    """Gets each call a reply, in which a rejection of that call alone stands for one."""

    def __init__(
        self,
        calls: list[Call],
        sender: Sender,
        answered: Call | None,
        deliver: Callable[[Call, Reply], None],
    ) -> None:
        """`answered` is a call of the same kind that the cache holds a reply to."""
        self._calls = calls
        self._sender = sender
        self._answered = answered
        self._deliver = deliver
        self._rejected: list[tuple[Call, RequestRejected]] = []

    def run(self) -> None:
        self._sender.send(self._calls, self._receive)
        if doubtful := [each for each in self._rejected if not each[1].is_explained]:
            # An account or a server that broke in mid-pass gives the same errors, for every row.
            if self._answered is None:
                raise doubtful[0][1]
            self._rejected = [each for each in self._rejected if each[1].is_explained]
            self._sender.send([call for call, _ in doubtful], self._receive)
            self._confirm_server_works(self._answered)
        for call, rejection in self._rejected:
            self._deliver(call, rejection.as_reply())

    def _receive(self, call: Call, outcome: Reply | RequestRejected) -> None:
        if isinstance(outcome, Reply):
            self._answered = call
            self._deliver(call, outcome)
            return
        self._rejected.append((call, outcome))
        if self._answered is None:
            self._stop_if_all_are_rejected(outcome)

    def _stop_if_all_are_rejected(self, last: RequestRejected) -> None:
        if not last.is_explained and (
            last.blames_schema or self._first_rejected(_MOST_UNEXPLAINED)
        ):
            raise last
        if self._first_rejected(_MOST_EXPLAINED):
            advice = "Look in the prompt for what sets off the server's content filter"
            if last.cause == "too_long":
                advice = "Give the model a longer context, or shorten the prompt"
            raise LoopError(
                f"the server rejected each of the first {_MOST_EXPLAINED} requests "
                f"({last.reason}). {advice}"
            )

    def _first_rejected(self, count: int) -> bool:
        """By the order of sending, since rejections come back sooner than replies."""
        rejected = {call.key for call, _ in self._rejected}
        return len(self._calls) >= count and all(c.key in rejected for c in self._calls[:count])

    def _confirm_server_works(self, answered: Call) -> None:
        def raise_if_rejected(_: Call, outcome: Reply | RequestRejected) -> None:
            if isinstance(outcome, RequestRejected):
                raise outcome

        if any(not rejection.is_explained for _, rejection in self._rejected):
            self._sender.send([replace(answered, usable=lambda _: False)], raise_if_rejected)
