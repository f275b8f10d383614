"""Whether the model is still the one that gave some answers, judged from about 20 fresh calls.

A model that samples also differs from its earlier answers, but then it differs from itself when
it is asked twice now. A model that has changed differs steadily. docs/methods.md gives the rates.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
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
# Of 12 answers that carry a real gain, the earlier prompt repeats more than this.
_MOST_REPEATED = 2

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
    return f"it now answers {len(differing)} of {len(now)} requests differently"


def changed_between(
    discordant: Sequence[tuple[T, object, object]],
    ask_older: Ask[T],
    ask_newer: Ask[T],
    find_decisive: Callable[[], Sequence[tuple[T, object, object]]],
) -> str | None:
    """The evidence, if two prompts' answers differ because the model changed between them.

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
    """Those that went the verdict's way, if there is a verdict."""
    verdict = verdict_of(compare(truth, *answers, objective, draws=_DRAWS))
    if verdict == "no_detectable_change":
        return []
    return axis.fixed(truth, *(answers if verdict == "improved" else answers[::-1]))


def _one_at_a_time(ask: Ask[T], expected: Sequence[tuple[T, object]]) -> Iterator[bool]:
    """Whether each row gets its answer again. A row is asked about only when that is needed."""
    return (ask([row])[0] == answer for row, answer in expected)


def _at_most(most: int, flags: Iterable[bool]) -> bool:
    return len(list(islice(filter(None, flags), most + 1))) <= most


def _count_differing(these: Sequence[object], those: Sequence[object]) -> int:
    return sum(this != that for this, that in zip(these, those, strict=False))
