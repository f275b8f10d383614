"""What a run of replies that answer nothing says about the settings or the server."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loop.inference.prediction import Prediction
from loop.inference.template import RequestTemplate
from loop.models.failures import quotable
from loop.models.messages import Reply, Request
from loop.models.rejections import ADVICE as REJECTION_ADVICE
from loop.models.replies import is_lapse
from loop.runlog.items import Item

# Fewer replies than this show nothing.
_LEAST_REPLIES = 5
_NEARLY_ALL = 0.9

_MODELS_OWN = {
    "truncated": (
        "were cut off",
        "Raise max_tokens under [reply] in task.toml, or lower `effort` there, and start again",
    ),
    "refused": ("were refusals", "Reword the prompt or give another --model, and start again"),
    "outside_labels": (
        "held none of the labels",
        "Name the labels in the prompt, or set `format` under [reply] in task.toml, and the "
        "axis's reply_field or reply_pattern; then start again",
    ),
}
_SERVERS_OWN = {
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
    template: RequestTemplate
    item: Item
    request: Request
    reply: Reply

    @cached_property
    def answer(self) -> Prediction:
        return self.template.read_reply(self.reply, self.item)

    @property
    def fault(self) -> str | None:
        if is_lapse(self.reply, self.request) and self.reply.finish == "complete":
            return "empty"
        return self.answer.cause

    @property
    def is_prose(self) -> bool:
        """A whole reply that no enforced schema would have let through."""
        opening = self.reply.text.strip()[:1]
        is_whole = self.reply.finish == "complete"
        is_ours = self.request.schema is not None and not self.request.own_body
        return is_whole and is_ours and opening not in '{["'


def ignores_schema(exchanges: Sequence[Exchange]) -> bool:
    return sum(exchange.is_prose for exchange in exchanges) > len(exchanges) / 2


def why_to_stop(exchanges: Sequence[Exchange], *, blame_model: bool) -> str | None:
    """Where nearly all replies are unusable: how many, one of them, and the setting to change."""
    faults = _SERVERS_OWN | _MODELS_OWN if blame_model else _SERVERS_OWN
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
