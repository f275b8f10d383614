"""Whether the model is still the one that gave some answers, judged from about 20 fresh calls.

A model that samples also differs from its earlier answers, but then it differs from itself when
it is asked twice now. A model that has changed differs steadily. docs/models.md gives the rates.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import cycle, islice
from typing import TypeVar

PROBED_ROWS = 12
MOST_CALLS = 20
_DISCORDANT_ROWS = 8
_LEAST_FLIPS = 4

T = TypeVar("T")
# Asks the model about these rows now. A row may come twice, and is then asked twice.
Ask = Callable[[Sequence[T]], Sequence[object]]


def renamed(before: Collection[str], now: Collection[str]) -> str | None:
    """The evidence, if the server now names none of the models that it named before."""
    if not (before and now) or set(before) & set(now):
        return None
    return f"the server named {' and '.join(sorted(before))}, and now {' and '.join(sorted(now))}"


def drifted(stored: Sequence[tuple[T, object]], ask: Ask[T]) -> str | None:
    """The evidence, if the model steadily gives other answers than the stored ones.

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
    return f"it now answers {len(differing)} of {len(now)} requests otherwise"


def changed_between(
    discordant: Sequence[tuple[T, object, object]], ask_older: Ask[T], ask_newer: Ask[T]
) -> str | None:
    """The evidence, if two prompts' answers differ because the model changed between them.

    A verdict is made of the rows where they differ. If a change made those, the older prompt no
    longer gives its answers there, while the newer one does.
    """
    sample = discordant[:_DISCORDANT_ROWS]
    if len(sample) < _LEAST_FLIPS:
        return None
    rows = [row for row, _, _ in sample]
    now = ask_older(rows)
    flipped = [at for at, (_, older, _) in enumerate(sample) if now[at] != older]
    if len(flipped) < _LEAST_FLIPS:
        return None
    allowed = (len(flipped) - _LEAST_FLIPS) // 2
    wavered = _count_differing([newer for _, _, newer in sample], ask_newer(rows))
    if wavered <= allowed:
        repeated = flipped[: MOST_CALLS - 2 * len(rows)]
        again = ask_older([rows[at] for at in repeated])
        wavered += _count_differing([now[at] for at in repeated], again)
    if wavered > allowed:
        return None
    return f"the earlier prompt now gets other answers on {len(flipped)} of {len(rows)} rows"


def _count_differing(these: Sequence[object], those: Sequence[object]) -> int:
    return sum(this != that for this, that in zip(these, those, strict=False))
