"""Delivers calls through a sender, and decides what their rejections mean.

A rejection may belong to one row, which then has no answer, or to what all the requests share,
which stops the work.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from loop.errors import RequestFault
from loop.models.failures import RequestRejected
from loop.models.messages import RejectionCause, Reply, Request
from loop.models.providers.protocol import Body
from loop.models.replies import is_empty_or_off_schema

# A progress callback is told how many more rows are done.
Progress = Callable[[int], None]
# A blank or off-schema reply is asked for this many times before it counts as the model's own.
EMPTY_REPLY_ATTEMPTS = 3
# So many rejections before the first reply mean that the server takes nothing.
_MOST_EXPLAINED = 20
_MOST_UNEXPLAINED = 3

# This advice is given when a rejection hits nearly every row.
ADVICE: dict[RejectionCause, str] = {
    "filtered": "Look in the prompt for what sets off the server's content filter",
    "too_long": "Give the model a longer context, or shorten the prompt",
    "rejected": "Check --model, and the settings under [reply] in task.toml",
}


@dataclass(frozen=True)
class Call:
    """One request as it is sent, with the key under which its reply is cached."""

    key: str
    request: Request
    body: Body
    usable: Callable[[Reply], bool]
    reading: Callable[[Reply], object] | None = None
    """This extracts what matters of a reply. Without it, a changed model is not checked for."""

    def may_reuse(self, reply: Reply) -> bool:
        return not is_empty_or_off_schema(reply, self.request) and self.usable(reply)


Receiver = Callable[[Call, Reply | RequestRejected], None]


class Sender(Protocol):
    """Sends calls live, in a batch, or to a model in this process."""

    def send(self, calls: list[Call], receive: Receiver) -> None:
        """Pays for each call and hands over its outcome, on the caller's thread, or raises."""


def no_progress(rows: int) -> None:
    pass


class AllRejected(RequestFault):
    """The server blames the text of every request, so the cause is in what they share."""


@dataclass
class Delivery:
    """Gets a reply for each call. A rejection of that call alone is delivered as its reply."""

    calls: list[Call]
    sender: Sender
    deliver: Callable[[Call, Reply], None]
    control: Call | None
    """This is the last call that was answered. It is sent again to show that the server works."""
    some_answered: bool
    """This says whether any request of the same pass has been answered."""
    _rejected: list[tuple[Call, RequestRejected]] = field(default_factory=list)

    def run(self) -> None:
        self.sender.send(self.calls, self._receive)
        if doubtful := self._unexplained():
            # An account or a server that broke in mid-pass gives the same errors, for every row.
            if self.control is None or (not self.some_answered and len(self.calls) > 1):
                raise doubtful[0][1]
            self._rejected = [each for each in self._rejected if each[1].is_explained]
            self.sender.send([call for call, _ in doubtful], self._receive)
            if self._unexplained():
                self.sender.send(
                    [replace(self.control, usable=lambda _: False)], _raise_if_rejected
                )
        for call, rejection in self._rejected:
            self.deliver(call, rejection.as_reply())

    def _unexplained(self) -> list[tuple[Call, RequestRejected]]:
        return [each for each in self._rejected if not each[1].is_explained]

    def _receive(self, call: Call, outcome: Reply | RequestRejected) -> None:
        if isinstance(outcome, Reply):
            self.control, self.some_answered = call, True
            self.deliver(call, outcome)
            return
        self._rejected.append((call, outcome))
        if not self.some_answered:
            self._stop_if_all_are_rejected(outcome)

    def _stop_if_all_are_rejected(self, last: RequestRejected) -> None:
        if not last.is_explained and (
            last.blames_schema or self._first_rejected(_MOST_UNEXPLAINED)
        ):
            raise last
        if self._first_rejected(_MOST_EXPLAINED):
            raise AllRejected(
                f"the server rejected each of the first {_MOST_EXPLAINED} requests "
                f"({last.reason}). {ADVICE[last.cause]}"
            )

    def _first_rejected(self, count: int) -> bool:
        """Says whether the first calls to be sent were all rejected.

        The order of arrival would mislead, since rejections come back sooner than replies.
        """
        rejected = {call.key for call, _ in self._rejected}
        return len(self.calls) >= count and all(c.key in rejected for c in self.calls[:count])


def _raise_if_rejected(_: Call, outcome: Reply | RequestRejected) -> None:
    if isinstance(outcome, RequestRejected):
        raise outcome
