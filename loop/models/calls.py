"""One request as it is sent, and what sends it: live or in a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from loop.models.failures import RequestRejected
from loop.models.messages import Reply, Request
from loop.models.providers.protocol import Body
from loop.models.replies import is_lapse

# Told how many more rows are done.
Progress = Callable[[int], None]
# A blank or off-schema reply is asked for this many times before it counts as the model's own.
LAPSE_ATTEMPTS = 3


@dataclass(frozen=True)
class Call:
    key: str
    request: Request
    body: Body
    usable: Callable[[Reply], bool]
    reading: Callable[[Reply], object] | None = None
    """What matters of a reply. Without it, a change of the model is no reason to ask again."""

    def may_reuse(self, reply: Reply) -> bool:
        return not is_lapse(reply, self.request) and self.usable(reply)


Receiver = Callable[[Call, Reply | RequestRejected], None]


class Sender(Protocol):
    def send(self, calls: list[Call], receive: Receiver) -> None:
        """Pays for each call and hands over its outcome, on the caller's thread, or raises."""


def no_progress(rows: int) -> None:
    pass
