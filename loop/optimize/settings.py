"""A user may set these for a run. Each setting is declared once, for Python and for its flag.

The defaults that depend on the task, and the schedule of successive halving, are here too.
docs/benchmarks.md gives the measurements behind them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import ceil, sqrt
from typing import Any, Literal, NamedTuple

from pydantic import Field

from loop.axes.axis import Axis, labels_in
from loop.inference.limits import CallLimits
from loop.runlog.records import Budgets, Row, Split
from loop.runlog.setup import ObjectiveSettings
from loop.task.spec import SettingsGroup

PROPOSAL_ATTEMPTS = 3
DEFAULT_TARGET = 0.9
DEFAULT_PLATEAU = 3
# With more rows than this in A and B, a run samples them and scores C only at its end.
LARGE_TASK = 3000
_SAMPLE = 750
# What a sample of B should hold of each label, and of one that the objective or a floor names.
_ROWS_PER_LABEL, _ROWS_PER_NAMED_LABEL = 5, 50
# A sample of A has at least this many rows, and should hold so many of each label and a named one.
_A_SAMPLE, _A_ROWS_PER_LABEL, _A_ROWS_PER_NAMED_LABEL = 60, 3, 12
# A proposer may name this many examples, unless the run sets their number.
MOST_EXAMPLES = 32
# No stage of B is smaller than this, nor leaves fewer than half as many rows to save.
_SMALLEST_STAGE = 20
# With fewer rows in B, even a free search asks for more than the default target.
SMALL_B = 60
_Z_ONE_SIDED_95 = 1.645

SMALLEST_SAMPLE = 100
FIRST_SHARE = 1 / 8


class SearchDefaults(NamedTuple):
    policy: str
    candidates: int


LOCAL_SEARCH = SearchDefaults("last", 4)
PAID_SEARCH = SearchDefaults("best", 1)


class SearchSettings(SettingsGroup):
    """These are logged under the same names, and are fixed for the whole run."""

    seed: int = Field(default=42, ge=0, lt=2**53, title="N")
    """The seed of the splits and of all sampling."""
    target: float | None = Field(default=None, ge=0, title="F")
    """Stop when a new best on B reaches this. Default: 0.9, with a margin for B's noise."""
    plateau: int | None = Field(default=None, ge=1, title="N")
    """Stop after this many iterations with no gain on B. Default: 3, or sooner where B is too small
    to show one."""
    policy: Literal["last", "best", "pareto"] | None = None
    """Which prompt each edit builds on. Default: best, or last if both models are local."""
    candidates: int | None = Field(default=None, ge=1, le=32, title="N")
    """Proposals compared in each iteration. Default: 1, or 4 if both models are local."""
    max_prompt_chars: int | None = Field(default=None, ge=1, title="N")
    """The longest prompt allowed. The default grows with the number of labels."""
    held_out: Literal["each", "end"] | None = None
    """Score C at every iteration, even a losing one, or only for the baseline and the winner.
    Default: at each iteration that is not dropped, but end on a large task."""
    sample: int | None = Field(default=None, ge=1, title="N")
    """Score only this many rows of A, and of B. C stays whole. Default: about a third of A
    unless the model is local, and at most about 750 of each on a large task."""
    examples: int | None = Field(default=None, ge=0, le=500, title="N")
    """Show the model N rows of A as examples, or none with 0. Default: the proposer chooses."""
    training_bytes: int | None = Field(default=None, ge=0, title="N")
    """List this much of A in the proposer's first request. Default: 120,000, if the
    budgets allow.
    """
    calibrate: bool = False
    """Score each prompt with a temperature and a bias per label, fitted on A."""
    logprobs: bool = False
    """Ask an openai: server for the labels' probabilities."""
    cache_name: str | None = Field(default=None, min_length=1, title="NAME")
    """Cache your own function's answers under this name. Change it when the function changes."""
    proposer_note: str | None = Field(default=None, title="TEXT")
    """Tell readers who proposed the edits, and what they could see."""


class Changeable(CallLimits):
    """A resumed run may change these, but for `batch`. Each limit is the whole run's total."""

    max_iterations: int = Field(default=8, ge=0, title="N")
    """The most iterations after the baseline."""
    proposer_timeout: float = Field(default=600, gt=0, le=86_400, title="SECONDS")
    """How long a proposer's command may take."""

    @property
    def budgets(self) -> Budgets:
        return Budgets(
            iteration_cap=self.max_iterations,
            token_budget=self.token_budget,
            cost_budget=self.cost_budget,
        )


class Settings(Changeable, SearchSettings):
    """A new run takes all of these."""


def default_feedback_rows(labels: int) -> int:
    return min(600, max(15, 3 * labels))


def default_prompt_cap(start_prompt: str, labels: int) -> int:
    return len(start_prompt) + max(4000, len(start_prompt) // 2, 400 * labels)


def default_examples(labels: int, rows: Mapping[Split, Sequence[Row]]) -> int:
    wanted = min(MOST_EXAMPLES, max(16, round(2.4 * labels)))
    return max(1, min(max(wanted, min(labels, 40)), len(rows["A"]) // 3))


def target_beyond_noise(b_rows: int) -> float:
    """Returns the score that a prompt at the default target seldom reaches on B by luck."""
    error = sqrt(DEFAULT_TARGET * (1 - DEFAULT_TARGET) / max(1, b_rows))
    return min(1, round(DEFAULT_TARGET + _Z_ONE_SIDED_95 * error, 3))


def sample_of_a(
    rows: Sequence[Row], axis: Axis, objective: ObjectiveSettings, examples: int
) -> int | None:
    """Returns how many rows of A to score for its curve, or `None` if a sample saves little."""
    for_named = _rows_for_named_labels(rows, axis, objective, _A_ROWS_PER_NAMED_LABEL)
    wanted = max(_A_ROWS_PER_LABEL * len(axis.labels), for_named)
    # A's score leaves out the examples, so some rows must remain whichever are chosen.
    size = max(_A_SAMPLE, examples + _A_SAMPLE // 2, min(wanted, len(rows) // 3))
    return size if size <= 0.8 * len(rows) else None


def stages_of_b(rows: int) -> list[int]:
    """Returns the numbers of B's rows after which a losing edit may be dropped."""
    quarters = (ceil(rows * part / 4) for part in (1, 2, 3))
    return [size for size in quarters if _SMALLEST_STAGE <= size <= rows - _SMALLEST_STAGE / 2]


def sampling_of_large_task(
    rows: Mapping[Split, Sequence[Row]], axis: Axis, objective: ObjectiveSettings
) -> dict[str, Any]:
    """Returns the defaults of `sample` and `held_out`."""
    if len(rows["A"]) + len(rows["B"]) <= LARGE_TASK:
        return {"held_out": "each"}
    for_named = _rows_for_named_labels(rows["B"], axis, objective, _ROWS_PER_NAMED_LABEL)
    sample = max(_SAMPLE, _ROWS_PER_LABEL * len(axis.labels), for_named)
    return {"held_out": "end", "sample": sample if sample < len(rows["A"]) else None}


def _rows_for_named_labels(
    rows: Sequence[Row], axis: Axis, objective: ObjectiveSettings, each: int
) -> int:
    """Returns the sample that holds so many of each label that the objective or a floor names."""
    sizes = Counter(label for row in rows for label in labels_in(row.labels[axis.name]))
    named = filter(None, [objective.label, *objective.floors])
    return max((each * len(rows) // max(1, sizes[label]) for label in named), default=0)


class Rung(NamedTuple):
    rows: int
    candidates: int
    survivors: int


def first_sample(a_size: int) -> int:
    return min(a_size, max(SMALLEST_SAMPLE, round(a_size * FIRST_SHARE)))


def rungs(candidates: int, a_size: int) -> Iterator[Rung]:
    """Yields the schedule of successive halving: half drop out at each rung, and the sample
    doubles.
    """
    rows = first_sample(a_size)
    while candidates > 1:
        rung = Rung(rows, candidates, (candidates + 1) // 2)
        yield rung
        rows, candidates = min(a_size, rows * 2), rung.survivors
