"""The records of log format 1. `None` means not measured, never zero."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

FORMAT_VERSION = 1

Split = Literal["A", "B", "C"]
SPLITS: tuple[Split, ...] = ("A", "B", "C")
Role = Literal["primary", "tracked", "guardrail"]
DoneSignal = Literal[
    "threshold", "plateau", "budget_iterations", "budget_tokens", "budget_cost", "proposer_failed"
]
# Axis name -> its labels.
Labels = Mapping[str, Sequence[str]]
# Axis name -> one answer per row, in row order.
AxisAnswers = dict[str, list[str | None]]


class Record(BaseModel):
    model_config = ConfigDict(
        extra="ignore", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Axis(Record):
    role: Role
    labels: list[str]
    frozen_block: str | None = None
    """Heading of a block of the prompt, up to the next blank line, that no edit may change."""


class Row(Record):
    id: str
    text: str
    labels: dict[str, str]
    """True label by axis. A row may lack any axis but the primary one."""


class Score(Record):
    macro_f1: float
    accuracy: float | None = None
    per_class_f1: dict[str, float] = {}
    unanswered: int | None = None
    """Refusals and answers outside the label set. They count as wrong."""


class SplitScore(Score):
    """The primary axis's score on one split."""

    tracked: dict[str, Score] = {}


class Usage(Record):
    """Calls that were paid for. A reply found in the reply cache adds nothing."""

    calls: int = 0
    input_tokens: int = 0
    """Input that was neither read from nor written to the provider's prompt cache."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + self.output_tokens + cached

    def __add__(self, other: Self) -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})


class Price(Record):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float = Field(ge=0)
    cache_write: float = Field(ge=0)


class Failure(Record):
    """A row of A that the parent prompt got wrong."""

    id: str
    text_snippet: str | None = None
    true_label: str | None = None
    predicted_label: str | None = None


class Rejection(Record):
    """A proposal that did not become an iteration."""

    reason: str
    stage: Literal["reply", "guard", "race"]
    """`reply`: unusable. `guard`: failed a free check. `race`: lost to another candidate on A."""
    prompt: str | None = None
    edit_summary: str | None = None
    proposer_request: str | None = None


class Budgets(Record):
    """The limits that a resumed run may change. `None` is no limit."""

    iteration_cap: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None


class RunMetadata(Budgets):
    """The first record: the rows, and every setting that decides anything."""

    type: Literal["run_metadata"] = "run_metadata"
    format_version: int = FORMAT_VERSION
    run_id: str | None = None
    timestamp: str | None = None
    task: str | None = None
    model: str
    proposer: str | None = None
    model_note: str | None = None
    """What a reader must know about the classifier and the proposer."""
    mock: bool = False
    """The answers were made up, so nothing in the log is a measurement."""
    test_note: str | None = None
    """Who wrote and labelled C."""
    credit: str | None = None
    """The source and licence of the data."""
    notices: list[str] = []
    """What was left out of the splits, or looked wrong, when the task was read."""
    seed: int | None = None
    target: float | None = None
    plateau: int | None = None
    policy: str | None = None
    """How each parent was chosen: `last`, `best` or `pareto`."""
    candidates: int | None = None
    proposal_attempts: int | None = None
    feedback_rows: int | None = None
    max_prompt_chars: int | None = None
    concurrency: int | None = None
    batch: bool | None = None
    prices: dict[str, Price | None] = {}
    """The prices in force at the start, by model."""
    split_hashes: dict[Split, str] = {}
    start_prompt: str
    axes: dict[str, Axis] = {}
    rows: dict[Split, list[Row]] | None = None

    @property
    def primary_axis(self) -> str | None:
        return next((name for name, axis in self.axes.items() if axis.role == "primary"), None)


class Iteration(Record):
    """One fully scored prompt. Iteration 0 is the baseline."""

    type: Literal["iteration"] = "iteration"
    iteration: int
    parent: int | None = None
    prompt: str
    prompt_diff: str | None = None
    """Unified, against the parent."""
    scores: dict[Split, SplitScore]
    predictions: dict[Split, AxisAnswers] | None = None
    failures_read: list[Failure] = []
    """The parent's failures on A that produced this prompt."""
    confusion_stats: dict[str, int] = {}
    """The parent's errors on A, keyed `truth->answer`."""
    proposer_request: str | None = None
    """The exact text sent. For a merge of two candidates, that of the first."""
    agent_rationale: str | None = None
    edit_summary: str | None = None
    rejected_proposals: list[Rejection] = []
    tokens_spent: int | None = None
    """Cumulative."""
    usage: Usage | None = None
    """This iteration's, rejected proposals included."""
    cost: float | None = None
    """This iteration's, in US dollars."""
    seconds: float | None = None
    row_evaluations: int | None = None
    """Rows classified in this iteration, races included."""
    done_signal: str | None = None
    region_guardrail: Score | None = None
    guardrails: dict[str, Score] = {}
    """On C, by axis. No decision reads them."""


class RunResumed(Budgets):
    """A resumed run changed its limits. These hold for every later record."""

    type: Literal["run_resumed"] = "run_resumed"
    timestamp: str | None = None


class RunSummary(Record):
    """The last record of a finished run. After a resume, the later summary stands."""

    type: Literal["run_summary"] = "run_summary"
    best_iteration: int
    """Highest on B, earliest on a tie."""
    final_iteration: int
    done_signal: str
    stop_detail: str | None = None
    delta_macro_f1: dict[Split, float] = {}
    """Baseline to best."""
    overfitting_gap_a_vs_c: float | None = None
    """A's change minus C's."""
    total_tokens_spent: int | None = None
    """Includes what an unfinished last round spent."""
    total_cost: float | None = None
    unfinished_usage: Usage | None = None
    """That round's part of the total."""
    shortfall: float | None = None
    """For a budget that stopped a round midway: the tokens or dollars that the next step needed."""
    proposals_tried: int | None = None
    rejected_proposals: list[Rejection] = []
    """Those of an unfinished last round."""


AnyRecord = RunMetadata | Iteration | RunResumed | RunSummary
