"""Whether the model is still the one that gave some answers, judged from about 20 fresh calls.

A model that samples also differs from its earlier answers, but then it differs from itself when
it is asked twice now. A model that has changed differs steadily. docs/models.md gives the rates.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import cycle, islice
from typing import TypeVar

from loop.axes.axis import Axis
from loop.metrics.comparison import compare, verdict_of
from loop.metrics.counts import Answers, Value
from loop.metrics.objective import Objective

PROBED_ROWS = 12
MOST_CALLS = 20
_DISCORDANT_ROWS = 8
_LEAST_FLIPS = 4
_DRAWS = 999
# Under a real gain, the earlier prompt repeats well over this share of its deciding answers.
_LEAST_REPEATED = 0.25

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
    discordant: Sequence[tuple[T, object, object]],
    ask_older: Ask[T],
    ask_newer: Ask[T],
    *,
    is_decisive: bool = False,
) -> str | None:
    """The evidence, if two prompts' answers differ because the model changed between them.

    A verdict is made of the rows where they differ. If a change made those, the older prompt no
    longer gives its answers there, while the newer one does. With `is_decisive`, these are the
    rows that carry a verdict, which must not stand if they mostly fail to repeat.
    """
    sample = discordant[:_DISCORDANT_ROWS]
    if len(sample) < _LEAST_FLIPS:
        return None
    rows = [row for row, _, _ in sample]
    now = ask_older(rows)
    flipped = [at for at, (_, older, _) in enumerate(sample) if now[at] != older]
    if len(flipped) < _LEAST_FLIPS:
        return None
    if is_decisive and len(flipped) > len(sample) / 2:
        more = list(islice(cycle(discordant), len(sample), MOST_CALLS))
        again = ask_older([row for row, _, _ in more])
        flips = len(flipped) + _count_differing([older for _, older, _ in more], again)
        if MOST_CALLS - flips <= _LEAST_REPEATED * MOST_CALLS:
            return _flipped(flips, MOST_CALLS)
    allowed = (len(flipped) - _LEAST_FLIPS) // 2
    wavered = _count_differing([newer for _, _, newer in sample], ask_newer(rows))
    if wavered <= allowed:
        repeated = flipped[: MOST_CALLS - 2 * len(rows)]
        again = ask_older([rows[at] for at in repeated])
        wavered += _count_differing([now[at] for at in repeated], again)
    if wavered > allowed:
        return None
    return _flipped(len(flipped), len(rows))


def decisive_rows(
    objective: Objective, axis: Axis, truth: Sequence[Value], answers: tuple[Answers, Answers]
) -> list[int]:
    """Those that went the verdict's way, if there is a verdict."""
    verdict = verdict_of(compare(truth, *answers, objective, draws=_DRAWS))
    if verdict == "no_detectable_change":
        return []
    return axis.fixed(truth, *(answers if verdict == "improved" else answers[::-1]))


def _flipped(flips: int, calls: int) -> str:
    return (
        f"where the two prompts differed, the earlier one now answers {flips} of {calls} otherwise"
    )


def _count_differing(these: Sequence[object], those: Sequence[object]) -> int:
    return sum(this != that for this, that in zip(these, those, strict=False))
