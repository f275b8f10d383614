"""The records of a run log. `None` means not measured, never zero.

A format only adds to the one before, and an added field's default is what that one meant.

A row as a classifier may see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, model_validator

from loop.metrics.counts import Value
from loop.runlog.setup import Price, Record, ScoredSetup, Usage, is_empty

FORMAT_VERSION = 4

Split = Literal["A", "B", "C"]
SPLITS: tuple[Split, ...] = ("A", "B", "C")
ProposerRoute = Literal["model", "agent", "command", "function"]
# Axis name -> one answer per row, in row order.
AxisAnswers = dict[str, list[Value | None]]
# For each row, its likeliest labels on the primary axis. `None` where the model gave none.
Probabilities = list[dict[str, float] | None]


class Row(Record):
    id: str
    text: str
    """Of several text columns, each under its name."""
    labels: dict[str, Value]
    """The truth by axis. A row may lack any axis but the primary one."""
    fields: dict[str, str] = Field(default={}, exclude_if=is_empty)
    """By text column, where the task names `text_columns` or a template."""
    notes: str | None = Field(default=None, exclude_if=is_empty)
    """A reviewer's reasons, for the proposer. Only rows of A have them."""
    group: str | None = Field(default=None, exclude_if=is_empty)


class Score(Record):
    macro_f1: float
    accuracy: float | None = None
    per_class_f1: dict[str, float] = {}
    unanswered: int | None = None
    """Refusals and answers outside the label set. They count as wrong."""


class SplitScore(Score):
    """The primary axis's score on one split."""

    objective: float
    """The value of the run's objective. In format 1, which leaves it out, that is macro-F1."""
    floor_shortfall: float = 0
    """How far the objective's floors are missed, summed."""
    tracked: dict[str, Score] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        is_older = isinstance(fields, dict) and "objective" not in fields and "macro_f1" in fields
        return fields | {"objective": fields["macro_f1"]} if is_older else fields


class Unanswered(Record):
    """A row that got no answer on the primary axis, and why."""

    split: Split
    id: str
    cause: str


class Flip(Record):
    """A pair whose answer changed when its two texts changed places."""

    split: Split
    id: str
    answers: tuple[Value | None, Value | None]
    """In the row's own order and in the other, both named as in the row's own."""


class Calibration(Record):
    """A decision rule: the softmax of log-probability / temperature + the label's bias."""

    method: Literal["logistic-1"] = "logistic-1"
    temperature: float = Field(default=1, gt=0)
    bias: dict[str, float] = {}
    """Without any, the model's own answer stands."""
    min_confidence: float | None = None
    """Below this, `label`, `classify` and an export abstain. Scores are of every row."""


class CalibratedRun(Record):
    """The run whose winner a calibration's log begins with."""

    log: str
    run_id: str | None = None
    iteration: int
    start_score: float
    """The objective of that run's start prompt on C, uncalibrated."""
    min_accuracy: float | None = None


class Provenance(Record):
    """Where a step's answers came from."""

    served_models: list[str] = Field(default=[], exclude_if=is_empty)
    """The models that the server named in its replies."""
    replies_reused: int | None = None
    """Those that other work had paid for, and that were taken from the reply cache."""


class Failure(Record):
    """A row of A that the parent prompt got wrong."""

    id: str
    text_snippet: str | None = None
    true_label: Value | None = None
    predicted_label: Value | None = None


class Rejection(Record):
    """A proposal that did not become an iteration."""

    reason: str
    stage: Literal["reply", "guard", "race"]
    """`reply`: unusable. `guard`: failed a free check. `race`: lost to another candidate on A."""
    prompt: str | None = None
    examples: list[str] = Field(default=[], exclude_if=is_empty)
    edit_summary: str | None = None
    proposer_request: str | None = None


class Budgets(Record):
    """The limits that a resumed run may change. `None` is no limit."""

    iteration_cap: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None


class Ancestor(Record):
    """A run whose winner and rows the next one began with."""

    run_id: str | None = None
    log: str
    """Its file's name."""
    best_iteration: int
    prompts_scored_on_c: int
    corrected: dict[Split, int] = {}
    """The rows whose labels were changed after it."""
    added: dict[Split, int] = {}


class RunMetadata(ScoredSetup, Budgets):
    """The first record: the rows, and every setting that decides anything."""

    type: Literal["run_metadata"] = "run_metadata"
    format_version: int = FORMAT_VERSION
    run_id: str | None = None
    timestamp: str | None = None
    task: str | None = None
    model: str
    fingerprint: str | None = None
    """Tells this classifier from another of the same name."""
    cache_name: str | None = None
    """What the answers of the user's own function are cached under."""
    proposer: str | None = None
    proposer_route: ProposerRoute | None = None
    """How the proposer was reached. On any route but `model`, its blindness is only declared."""
    proposer_note: str | None = None
    """The user's word on who proposed, and what they could see."""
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
    held_out: Literal["each", "end"] = "each"
    """With `end`, C is scored only for the baseline and, in the summary, for the winner."""
    sample: int | None = Field(default=None, ge=1)
    """Only this many leading rows of A, and of B, are scored."""
    seed: int | None = None
    target: float | None = None
    target_is_default: bool = False
    """Nobody chose the target, so it does not stop a run whose baseline is past it."""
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
    calibrate: bool = Field(default=False, exclude_if=is_empty)
    """Each prompt is scored with a decision rule of its own, fitted on A."""
    calibrates: CalibratedRun | None = Field(default=None, exclude_if=is_empty)
    """In the log of `loop calibrate`, whose iterations are one prompt without and with a rule."""
    examples: int | None = Field(default=None, exclude_if=is_empty)
    """How many rows of A the loop chooses as examples."""
    start_examples: list[str] = Field(default=[], exclude_if=is_empty)
    """The baseline's, where it is an earlier run's winner."""
    optimizer: str | None = Field(default=None, exclude_if=is_empty)
    """The program whose run was imported. It had splits of its own, so only C is scored here."""
    ancestors: list[Ancestor] = []
    """The runs that this one continues, the oldest first."""
    split_hashes: dict[Split, str] = {}
    start_prompt: str
    rows: dict[Split, list[Row]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """It logged a concurrency of 8 even for a function, which it called on one thread."""
        is_older = isinstance(fields, dict) and fields.get("format_version") == 1
        is_function = is_older and str(fields.get("model")).startswith("python:")
        return fields | {"concurrency": None} if is_function else fields

    @property
    def scored_rows(self) -> dict[Split, list[Row]]:
        """The rows that predictions answer, in their order."""
        rows = self.rows or {}
        return {split: rows[split][: None if split == "C" else self.sample] for split in rows}

    def rows_of_a(self, ids: Sequence[str]) -> list[Row]:
        by_id = {row.id: row for row in (self.rows or {}).get("A", ())} if ids else {}
        return [by_id[name] for name in ids]

    @property
    def blindness_is_declared(self) -> bool:
        """The proposer ran outside this program, on a machine that may hold B and C."""
        return self.proposer_route not in (None, "model")


class Iteration(Provenance):
    """One fully scored prompt. Iteration 0 is the baseline."""

    type: Literal["iteration"] = "iteration"
    iteration: int
    parent: int | None = None
    other_parents: list[int] = Field(default=[], exclude_if=is_empty)
    """Of a merge, beside `parent`."""
    prompt: str
    parts: dict[str, str] = Field(default={}, exclude_if=is_empty)
    """Of a prompt with several named parts. `prompt` is then each under its name."""
    examples: list[str] = Field(default=[], exclude_if=is_empty)
    """The ids of the rows of A that are shown before each row, in order. A's score omits them."""
    calibration: Calibration | None = Field(default=None, exclude_if=is_empty)
    """The rule that made `predictions` of `probabilities`."""
    optimizer_score: float | None = Field(default=None, exclude_if=lambda score: score is None)
    """By another optimizer's own metric, on its own validation rows. It picks the winner."""
    optimizer_row_scores: dict[str, float] = Field(default={}, exclude_if=is_empty)
    """The same for each of those rows, by the optimizer's id for it."""
    prompt_diff: str | None = None
    """Unified, against the parent."""
    request: dict[str, Any] | None = Field(default=None, exclude_if=is_empty)
    """The body that a language model was sent, with `{{column}}` for each text of a row."""
    scores: dict[Split, SplitScore]
    predictions: dict[Split, AxisAnswers] | None = None
    probabilities: dict[Split, Probabilities] = Field(default={}, exclude_if=is_empty)
    """The model's own, before any calibration."""
    answers_are_sampled: bool = Field(default=False, exclude_if=is_empty)
    """Some answer is not its row's likeliest label, as from a model with a temperature."""
    replies: list[str | None] = Field(default=[], exclude_if=is_empty)
    """The model's own text for each row of A. `None` where that is only the labels."""
    flips: list[Flip] = Field(default=[], exclude_if=is_empty)
    unanswered: list[Unanswered] = []
    notices: list[str] = []
    """What the classifier's server did or needed in this round, such as a fallback."""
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
    guardrails: dict[str, Score] = {}
    """On C, by axis. No decision reads them."""


class ProposalRequest(Record):
    """The run is waiting for an agent to answer this."""

    type: Literal["proposal_request"] = "proposal_request"
    iteration: int
    """The one that is being sought."""
    request: str
    rejected: str | None = None
    """Why this round's last proposal was not scored."""


class OutsideProposal(Record):
    """What an agent, a command or a function answered. A resumed run does not ask again."""

    type: Literal["proposal"] = "proposal"
    iteration: int
    revised_prompt: str = ""
    rationale: str = ""
    edit_summary: str = ""
    examples: list[str] | None = Field(default=None, exclude_if=lambda ids: ids is None)
    """`None` keeps the parent's."""
    problem: str | None = None
    """Why the answer was no proposal."""


class Trial(Record):
    """A prompt that an agent tried on A alone. It uses no iteration, and decides nothing."""

    type: Literal["trial"] = "trial"
    iteration: int
    """The one that is being sought. Its spending includes this."""
    prompt: str
    examples: list[str] = []
    predictions: AxisAnswers
    score: SplitScore
    feedback: str
    """What the agent was told."""
    usage: Usage = Usage()


class HeldOutPass(Provenance):
    predictions: AxisAnswers
    probabilities: Probabilities = Field(default=[], exclude_if=is_empty)
    answers_are_sampled: bool = Field(default=False, exclude_if=is_empty)
    flips: list[Flip] = Field(default=[], exclude_if=is_empty)
    score: SplitScore
    guardrails: dict[str, Score] = {}
    unanswered: list[Unanswered] = []
    row_evaluations: int | None = None


class RunResumed(Budgets):
    """A resumed run changed its limits. These hold for every later record."""

    type: Literal["run_resumed"] = "run_resumed"
    fingerprint: str | None = None
    """The classifier's, if it had changed and the user said that it was the same classifier."""
    timestamp: str | None = None


class RunSummary(Record):
    """The last record of a finished run. After a resume, the later summary stands."""

    type: Literal["run_summary"] = "run_summary"
    best_iteration: int
    """Best on B, earliest on a tie."""
    winner_is_declared: bool = Field(default=False, exclude_if=is_empty)
    """No score in the log picks `best_iteration`: it is the other optimizer's word."""
    final_iteration: int
    done_signal: str
    stop_detail: str | None = None
    model_changed: str | None = None
    """The evidence that the model changed during the run, which then has no verdict."""
    notices: list[str] = []
    delta_macro_f1: dict[Split, float] = {}
    """Baseline to best."""
    delta_objective: dict[Split, float] = {}
    overfitting_gap_a_vs_c: float | None = None
    """A's change in macro-F1 minus C's."""
    held_out: HeldOutPass | None = None
    """The best iteration on C, where its own record has no score there."""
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


AnyRecord = (
    RunMetadata | Iteration | ProposalRequest | OutsideProposal | Trial | RunResumed | RunSummary
)


@dataclass(frozen=True)
class Item:
    """It has no room for the labels or the notes."""

    text: str
    fields: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, row: Row) -> "Item":
        return cls(row.text, tuple(row.fields.items()))
