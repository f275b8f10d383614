"""These are the records of a run's log. `None` means that a thing was not measured, never zero.

A format only adds to the one before it, and an added field's default is what that one meant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from loop.metrics.comparison import Verdict
from loop.metrics.counts import Value
from loop.runlog.setup import Price, Record, ScoredSetup, Usage, is_empty

# The name of a model starts with this where it is the user's own function.
FUNCTION_PREFIX = "python:"

Split = Literal["A", "B", "C"]
SPLITS: tuple[Split, ...] = ("A", "B", "C")
ProposerRoute = Literal["model", "agent", "command", "function"]
# A reply that was cut off is asked for with more room, and one in prose with the schema in words.
SecondRequest = Literal["more_room", "schema_in_words"]
# A trim never cuts a part for one of these reasons.
Fixed = Literal["frozen", "placeholder", "labels", "format", "markup", "unmeasured"]
# Axis name -> one answer per row, in row order.
AxisAnswers = dict[str, list[Value | None]]
# For each row, its likeliest labels on the primary axis. `None` where the model gave none.
Probabilities = list[dict[str, float] | None]


class Row(Record):
    """A row is one labelled text of a task."""

    id: str
    text: str
    """Where there are several text columns, each stands here under its name."""
    labels: dict[str, Value]
    """These are the true labels by axis. A row may lack any axis but the primary one."""
    fields: dict[str, str] = Field(default={}, exclude_if=is_empty)
    """These are its texts by column, where the task names `text_columns` or a template."""
    notes: str | None = Field(default=None, exclude_if=is_empty)
    """A reviewer's reasons are shown to the proposer. Only rows of A have them."""
    group: str | None = Field(default=None, exclude_if=is_empty)
    weight: float | None = Field(default=None, gt=0, le=10**9, exclude_if=is_empty)
    """Only the rows of a split's sample have one. It is less for a label that was oversampled."""


def units_of(rows: Sequence[Row]) -> list[str | int]:
    """Returns each row's independent unit: its group, or else its own index."""
    return [row.group or at for at, row in enumerate(rows)]


class Score(Record):
    macro_f1: float
    accuracy: float | None = None
    per_class_f1: dict[str, float] = {}
    unanswered: int | None = None
    """Refusals and answers outside the label set are counted here, and also as wrong."""


class SplitScore(Score):
    """This is the primary axis's score on one split."""

    objective: float
    """This is the value of the run's objective. Format 1 leaves it out, and means macro-F1."""
    floor_shortfall: float = 0
    """This sums how far each of the objective's floors is missed."""
    tracked: dict[str, Score] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        is_older = isinstance(fields, dict) and "objective" not in fields and "macro_f1" in fields
        return fields | {"objective": fields["macro_f1"]} if is_older else fields


class Unanswered(Record):
    """This row got no answer on the primary axis, for the cause that is given."""

    split: Split
    id: str
    cause: str


class Flip(Record):
    """This pair's answer changed when its two texts changed places."""

    split: Split
    id: str
    answers: tuple[Value | None, Value | None]
    """The first is in the row's own order. Both name the labels as that order does."""


class Calibration(Record):
    """This decision rule takes the softmax of log-probability / temperature + the label's bias."""

    method: Literal["logistic-1"] = "logistic-1"
    temperature: float = Field(default=1, gt=0)
    bias: dict[str, float] = {}
    """Without any bias, the model's own answer stands."""
    min_confidence: float | None = None
    """Below this, `label`, `classify` and an export abstain. Scores are of every row."""


class CalibratedRun(Record):
    """A calibration's log begins with a prompt of this run."""

    log: str
    run_id: str | None = None
    iteration: int
    digest: str | None = Field(default=None, exclude_if=is_empty)
    """This is the digest of the classifier that was calibrated."""
    start_score: float
    """This is the objective of that run's start prompt on C, uncalibrated."""
    min_accuracy: float | None = None


class Part(Record):
    """A trim may cut this clause of its start prompt, or this example, as a whole."""

    start: int = Field(ge=0)
    end: int = Field(ge=0)
    """These are offsets in characters, into the prompt or into the example's text."""
    example: str | None = Field(default=None, exclude_if=is_empty)
    breaks: int = Field(default=0, exclude_if=is_empty)
    """This many line ends come between the part before and this one."""
    fixed: Fixed | None = Field(default=None, exclude_if=is_empty)


class Trim(Record):
    """A trim's log begins with a classifier of its last ancestor, which it splits into parts."""

    digest: str
    margin: float = Field(ge=0, lt=1)
    """All the cuts together may lose this much on B."""
    parts: list[Part]


class Cut(Record):
    """An iteration of a trim lacks what its parent lacks, and these `parts` too."""

    parts: list[int]
    """These are places in `trims.parts`. The untrimmed and the trimmed classifier have none."""
    accepted: bool
    chars: int
    """This is the length of the prompt with its examples."""
    tokens_per_row: float | None = Field(default=None, exclude_if=lambda tokens: tokens is None)
    cost_per_thousand: float | None = Field(default=None, exclude_if=lambda cost: cost is None)
    """The replies on C took this when they were made, whether or not they came from the cache."""


class Provenance(Record):
    """This says where a step's answers came from."""

    served_models: list[str] = Field(default=[], exclude_if=is_empty)
    """The server named these models in its replies."""
    replies_reused: int | None = None
    """This many replies were taken from the reply cache, where other work had paid for them."""


class Failure(Record):
    """The parent prompt got this row of A wrong."""

    id: str
    text_snippet: str | None = None
    true_label: Value | None = None
    predicted_label: Value | None = None


class Rejection(Record):
    """This proposal did not become an iteration."""

    reason: str
    stage: Literal["reply", "guard", "race"]
    """It was an unusable `reply`, failed a free `guard`, or lost a `race` with other candidates."""
    prompt: str | None = None
    examples: list[str] = Field(default=[], exclude_if=is_empty)
    edit_summary: str | None = None
    proposer_request: str | None = None


class Drop(Record):
    """An edit fell so far behind on a part of B that the rest of B, and C, were not scored."""

    against: int
    """This iteration was the best so far."""
    predictions: list[Value | None]
    """These answer the leading rows of B in its stratified order, on the primary axis."""
    score: float
    score_to_beat: float
    """The best iteration has this objective on the same rows."""


class TieBreak(Record):
    """Of prompts that tie on B, the higher `probability` wins, and then the fewer `chars`."""

    within: float
    """Scores tie when they are closer than this."""
    probability: float | None = None
    """This is the mean probability of the true label on B."""
    chars: int
    """This is the length of the prompt with its examples."""


class SearchRules(Record):
    """These say how a run spends its calls. Each default is what earlier logs did."""

    training_bytes: int = Field(default=0, ge=0)
    """The first request lists up to this many bytes of A's rows, and later ones list fewer."""
    most_examples: int | None = Field(default=None, ge=0)
    """The proposer is asked to choose examples, up to this many."""
    example_choice: Literal["random", "coverage"] = "random"
    """The loop chooses examples in this way, where the proposer does not."""
    fresh_failures: int = Field(default=0, ge=0)
    """With fewer unread failures than this, the parent is tried on rows outside `a_sample`."""
    b_stages: list[Annotated[int, Field(ge=1)]] = []
    """An edit may be dropped after each of these numbers of B's rows."""
    breaks_ties: bool = False
    stops_within_noise: bool = False


class Budgets(Record):
    """A resumed run may change these limits. `None` is no limit."""

    iteration_cap: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None


class Ancestor(Record):
    """The next run began with this run's rows and one of its prompts."""

    run_id: str | None = None
    log: str
    """This is the name of its file."""
    best_iteration: int
    """The next run began with this iteration, which is the winner unless the user named another."""
    verdict: Verdict | None = Field(default=None, exclude_if=is_empty)
    """That iteration got this verdict on C, against its own baseline. Older logs do not say."""
    delta: float | None = Field(default=None, exclude_if=lambda delta: delta is None)
    score: float | None = Field(default=None, exclude_if=lambda score: score is None)
    """That iteration had this objective on its own C."""
    prompts_scored_on_c: int
    corrected: dict[Split, int] = {}
    """This many rows of each split had their labels changed after it."""
    added: dict[Split, int] = {}


class RunMetadata(ScoredSetup, Budgets):
    """The first record holds the rows, and every setting that decides anything."""

    type: Literal["run_metadata"] = "run_metadata"
    run_id: str | None = None
    timestamp: str | None = None
    task: str | None = None
    model: str
    fingerprint: str | None = None
    """This tells the model from another of the same name."""
    cache_name: str | None = None
    """The answers of the user's own function are cached under this name."""
    proposer: str | None = None
    proposer_route: ProposerRoute | None = None
    """On any route but `model`, the proposer's blindness to B and C is only declared."""
    proposer_note: str | None = None
    """The user says here who proposed, and what they could see."""
    model_note: str | None = None
    """A reader must know this about the classifier and the proposer."""
    mock: bool = False
    """The answers were made up, so nothing in the log is a measurement."""
    test_note: str | None = None
    """This says who wrote and labelled C."""
    credit: str | None = None
    """This gives the source and licence of the data."""
    notices: list[str] = []
    """These say what was left out of the splits, or looked wrong, when the task was read."""
    held_out: Literal["each", "end"] = "each"
    """With `end`, C is scored only for the baseline and, in the summary, for the winner."""
    sample: int | None = Field(default=None, ge=1)
    """Only this many rows of A, and of B, are scored: those that have a `weight`."""
    a_sample: int | None = Field(default=None, ge=1, exclude_if=is_empty)
    """A's sample has this size instead, and its other rows are scored only by a `probe`."""
    rules: SearchRules = Field(default=SearchRules(), exclude_if=lambda own: own == SearchRules())
    seed: int | None = None
    target: float | None = None
    target_is_default: bool = False
    """Nobody chose the target, so it does not stop a run whose baseline is past it."""
    plateau: int | None = None
    policy: str | None = None
    """This names how each parent was chosen: `last`, `best` or `pareto`."""
    candidates: int | None = None
    proposal_attempts: int | None = None
    feedback_rows: int | None = None
    max_prompt_chars: int | None = None
    concurrency: int | None = None
    batch: bool | None = None
    prices: dict[str, Price | None] = {}
    """These prices were in force at the start, by model."""
    calibrate: bool = Field(default=False, exclude_if=is_empty)
    """Each prompt is scored with a decision rule of its own, fitted on A."""
    calibrates: CalibratedRun | None = Field(default=None, exclude_if=is_empty)
    """Only `loop calibrate` sets this. Its iterations are one prompt without and with a rule."""
    trims: Trim | None = Field(default=None, exclude_if=is_empty)
    """Only `loop trim` sets this. Its winner is the last iteration whose `cut` was accepted."""
    promises_floors: bool = Field(default=False, exclude_if=is_empty)
    """Each rule that is fitted on A is then moved until B can promise the objective's floors."""
    new_labels: list[str] = Field(default=[], exclude_if=is_empty)
    """This run added these labels to the primary axis of the run that it continues."""
    min_accuracy: float | None = Field(default=None, exclude_if=is_empty)
    """Each prompt abstains where B says that it must, to keep this accuracy of an earlier run's."""
    examples: int | None = Field(default=None, exclude_if=lambda number: number is None)
    """The loop chooses this many rows of A as examples. With 0, no edit may have any."""
    start_examples: list[str] = Field(default=[], exclude_if=is_empty)
    """The baseline has these examples, where it comes from an earlier run."""
    optimizer: str | None = Field(default=None, exclude_if=is_empty)
    """This program's run was imported. It had splits of its own, so only C is scored here."""
    ancestors: list[Ancestor] = []
    """This run continues these runs, of which the oldest is first."""
    split_hashes: dict[Split, str] = {}
    start_prompt: str
    rows: dict[Split, list[Row]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Format 1 logged a concurrency of 8 even for a function, which it called on one thread."""
        is_older = isinstance(fields, dict) and fields.get("format_version") == 1
        is_function = is_older and str(fields.get("model")).startswith(FUNCTION_PREFIX)
        return fields | {"concurrency": None} if is_function else fields

    @property
    def scored_rows(self) -> dict[Split, list[Row]]:
        """Returns the rows that the log's predictions answer, in their order."""
        rows = self.rows or {}
        if self.sample is None and self.a_sample is None:
            return dict(rows)
        # Up to format 3, a sample was the leading rows.
        return {
            split: part if split == "C" else [x for x in part if x.weight] or part[: self.sample]
            for split, part in rows.items()
        }

    @property
    def margin(self) -> float | None:
        return self.trims.margin if self.trims else None

    @property
    def accuracy_to_keep(self) -> float | None:
        """Returns the accuracy that the classifier abstains to keep, if one was asked for."""
        return self.calibrates.min_accuracy if self.calibrates else self.min_accuracy

    def rows_of_a(self, ids: Sequence[str]) -> list[Row]:
        by_id = {row.id: row for row in (self.rows or {}).get("A", ())} if ids else {}
        return [by_id[name] for name in ids]

    @property
    def blindness_is_declared(self) -> bool:
        """Says whether the proposer ran outside this program, where it might have read B and C."""
        return self.proposer_route not in (None, "model")


class Iteration(Provenance):
    """An iteration is one scored prompt. Iteration 0 is the baseline."""

    type: Literal["iteration"] = "iteration"
    iteration: int
    parent: int | None = None
    other_parents: list[int] = Field(default=[], exclude_if=is_empty)
    """A merge has these parents beside `parent`."""
    prompt: str
    parts: dict[str, str] = Field(default={}, exclude_if=is_empty)
    """A prompt may have several named parts. `prompt` then holds each under its name."""
    examples: list[str] = Field(default=[], exclude_if=is_empty)
    """These rows of A are shown before each row, in this order. A's score omits them."""
    calibration: Calibration | None = Field(default=None, exclude_if=is_empty)
    """This rule made `predictions` of `probabilities`."""
    cut: Cut | None = Field(default=None, exclude_if=is_empty)
    optimizer_score: float | None = Field(default=None, exclude_if=lambda score: score is None)
    """Another optimizer gave this score on its own validation rows. It picks the winner."""
    optimizer_row_scores: dict[str, float] = Field(default={}, exclude_if=is_empty)
    """It gave these scores to each of those rows, which are named by its own ids."""
    prompt_diff: str | None = None
    """This is a unified diff against the parent's prompt."""
    request: dict[str, Any] | None = Field(default=None, exclude_if=is_empty)
    """A language model was sent this body, with `{{column}}` for each text of a row."""
    scores: dict[Split, SplitScore]
    predictions: dict[Split, AxisAnswers] | None = None
    dropped: Drop | None = Field(default=None, exclude_if=is_empty)
    """An edit that was dropped has `scores` and `predictions` for A alone."""
    tie_break: TieBreak | None = Field(default=None, exclude_if=is_empty)
    probabilities: dict[Split, Probabilities] = Field(default={}, exclude_if=is_empty)
    """These are the model's own, before any calibration."""
    answers_are_sampled: bool = Field(default=False, exclude_if=is_empty)
    """Some answer is not its row's likeliest label, as from a model with a temperature."""
    replies: list[str | None] = Field(default=[], exclude_if=is_empty)
    """This is the model's own text for each row of A, or `None` where it was only the labels."""
    flips: list[Flip] = Field(default=[], exclude_if=is_empty)
    second_requests: list[SecondRequest] = Field(default=[], exclude_if=is_empty)
    """Some rows got their answers only when they were asked again in these ways."""
    unanswered: list[Unanswered] = []
    notices: list[str] = []
    """These say what the classifier's server did or needed in this round, such as a fallback."""
    failures_read: list[Failure] = []
    """The proposer was shown these failures of the parent on A."""
    rows_listed: int = Field(default=0, exclude_if=is_empty)
    """The request also listed this many rows of A, with their labels."""
    confusion_stats: dict[str, int] = {}
    """This counts the parent's errors on A, under keys of the form `truth->answer`."""
    proposer_request: str | None = None
    """The proposer was sent exactly this text. A merge has that of its first candidate."""
    agent_rationale: str | None = None
    edit_summary: str | None = None
    rejected_proposals: list[Rejection] = []
    tokens_spent: int | None = None
    """The run had spent this many tokens when the iteration ended."""
    usage: Usage | None = None
    """This iteration paid for these calls, its rejected proposals included."""
    cost: float | None = None
    """This iteration cost this many US dollars."""
    seconds: float | None = None
    row_evaluations: int | None = None
    """This many rows were classified in this iteration, races included."""
    done_signal: str | None = None
    guardrails: dict[str, Score] = {}
    """These are the guardrail axes' scores on C. No decision reads them."""


class ProposalRequest(Record):
    """The run is waiting for an agent to answer this."""

    type: Literal["proposal_request"] = "proposal_request"
    iteration: int
    """The request seeks this iteration."""
    request: str
    rejected: str | None = None
    """This says why the round's last proposal was not scored."""


class OutsideProposal(Record):
    """An agent, a command or a function answered this. A resumed run does not ask again."""

    type: Literal["proposal"] = "proposal"
    iteration: int
    revised_prompt: str = ""
    rationale: str = ""
    edit_summary: str = ""
    examples: list[str] | None = Field(default=None, exclude_if=lambda ids: ids is None)
    """With `None`, the parent's examples are kept."""
    problem: str | None = None
    """This says why the answer was no proposal."""


class Trial(Record):
    """An agent tried this prompt on A alone. It uses no iteration, and decides nothing."""

    type: Literal["trial"] = "trial"
    iteration: int
    """This iteration is being sought, and its spending includes the trial's."""
    prompt: str
    examples: list[str] = []
    predictions: AxisAnswers
    score: SplitScore
    feedback: str
    """The agent was told this."""
    usage: Usage = Usage()


class Probe(Record):
    """A parent answered these rows outside the sample of A, to find failures for the proposer."""

    type: Literal["probe"] = "probe"
    iteration: int
    """This iteration is being sought, and its spending includes the probe's."""
    parent: int
    ids: list[str]
    predictions: list[Value | None]
    """These are on the primary axis. No score includes them."""
    probabilities: Probabilities = Field(default=[], exclude_if=is_empty)
    replies: list[str | None] = Field(default=[], exclude_if=is_empty)
    flips: list[Flip] = Field(default=[], exclude_if=is_empty)
    usage: Usage = Usage()


class HeldOutPass(Provenance):
    """These are the winner's results on C, in a run that scores C only at its end."""

    predictions: AxisAnswers
    probabilities: Probabilities = Field(default=[], exclude_if=is_empty)
    answers_are_sampled: bool = Field(default=False, exclude_if=is_empty)
    flips: list[Flip] = Field(default=[], exclude_if=is_empty)
    second_requests: list[SecondRequest] = Field(default=[], exclude_if=is_empty)
    score: SplitScore
    guardrails: dict[str, Score] = {}
    unanswered: list[Unanswered] = []
    row_evaluations: int | None = None


class RunResumed(Budgets):
    """A resumed run changed its limits. These hold for every later record."""

    type: Literal["run_resumed"] = "run_resumed"
    fingerprint: str | None = None
    """The model's fingerprint had changed to this, and the user said that it was the same model."""
    timestamp: str | None = None


class RunSummary(Record):
    """This is the last record of a finished run. After a resume, the later summary stands."""

    type: Literal["run_summary"] = "run_summary"
    best_iteration: int
    """This iteration was best on B."""
    winner_is_declared: bool = Field(default=False, exclude_if=is_empty)
    """No score in the log picks `best_iteration`: it is the other optimizer's word."""
    final_iteration: int
    done_signal: str
    stop_detail: str | None = None
    model_changed: str | None = None
    """This is the evidence that the model changed during the run, which then has no verdict."""
    notices: list[str] = []
    delta_macro_f1: dict[Split, float] = {}
    """This is the change from the baseline to the best iteration."""
    delta_objective: dict[Split, float] = {}
    overfitting_gap_a_vs_c: float | None = None
    """This is A's change in macro-F1 minus C's."""
    held_out: HeldOutPass | None = None
    """The best iteration is scored on C here, where its own record has no score on C."""
    total_tokens_spent: int | None = None
    """This includes what an unfinished last round spent."""
    total_cost: float | None = None
    unfinished_usage: Usage | None = None
    """An unfinished last round spent this part of the total."""
    shortfall: float | None = None
    """Where a budget stopped a round midway, the next step needed this many tokens or dollars."""
    proposals_tried: int | None = None
    rejected_proposals: list[Rejection] = []
    """An unfinished last round turned these down."""


AnyRecord = (
    RunMetadata
    | Iteration
    | ProposalRequest
    | OutsideProposal
    | Trial
    | Probe
    | RunResumed
    | RunSummary
)


@dataclass(frozen=True)
class Item:
    """An item is a row as a classifier may see it. It has no room for the labels or the notes."""

    text: str
    fields: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, row: Row) -> "Item":
        return cls(row.text, tuple(row.fields.items()))
