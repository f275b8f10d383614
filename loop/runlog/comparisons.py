"""These are the records of comparisons and settlements, which ask whether b is better than a."""

from typing import Annotated, Any, Literal

from pydantic import Field

from loop.metrics.comparison import Verdict
from loop.metrics.counts import Value
from loop.metrics.objectives import round_score
from loop.runlog.classifier import ClassifierSpec
from loop.runlog.records import (
    AxisAnswers,
    Budgets,
    Calibration,
    Provenance,
    Row,
    RunResumed,
    SplitScore,
)
from loop.runlog.setup import (
    ClassifierSetup,
    Price,
    Record,
    RequestBody,
    ScoredSetup,
    Usage,
    is_empty,
)

VariantId = Literal["a", "b"]
VARIANT_IDS: tuple[VariantId, VariantId] = ("a", "b")


class Variant(Record):
    """A variant is one of the two classifiers that are compared."""

    source: str
    """It came from the file of this name, or from this log and iteration."""
    prompt: str
    prompt_is_message: bool = False
    examples: list[Row] = Field(default=[], exclude_if=is_empty)
    calibration: Calibration | None = Field(default=None, exclude_if=is_empty)
    request: RequestBody | None = Field(default=None, exclude_if=is_empty)
    setup: ClassifierSetup | None = Field(default=None, exclude_if=is_empty)
    """These are its labels and reply settings. In older logs, they are the comparison's own."""
    digest: str | None = Field(default=None, exclude_if=is_empty)
    """This is the digest of the whole classifier. Older logs have none."""
    edition: int | None = Field(default=None, exclude=True)
    """Only format 2 has this, and there 1 marks the requests of version 0.1."""
    model: str
    fingerprint: str | None = None
    cache_name: str | None = None
    model_note: str | None = None
    price: Price | None = None

    @classmethod
    def of(cls, spec: ClassifierSpec, source: str, **about_model: Any) -> "Variant":
        apart = {"prompt_is_message": False, "request": None}
        return cls(
            **{name: value for name, value in spec if name in cls.model_fields},
            source=source,
            setup=spec.without_rows().model_copy(update=apart),
            digest=spec.digest,
            **about_model,
        )


class Comparison(ScoredSetup):
    """The first records of a comparison and of a settlement share these fields."""

    run_id: str
    timestamp: str
    task: str | None = None
    credit: str | None = None
    notices: list[str] = []
    a: Variant
    b: Variant
    margin: float | None = Field(default=None, gt=0)
    """b is `not_worse` if the whole interval lies above minus this."""

    @property
    def variants(self) -> dict[VariantId, Variant]:
        return {"a": self.a, "b": self.b}

    def classifier(self, side: VariantId) -> ClassifierSpec:
        """Returns the whole classifier that one variant stands for."""
        variant = self.variants[side]
        own = {name: value for name, value in variant if name in ClassifierSpec.model_fields}
        return ClassifierSpec(**dict((variant.setup or self).without_rows()) | own)


class Conclusion(Record):
    """This is the verdict on b against a, with the change that it rests on."""

    verdict: Verdict
    delta: float
    low: float
    high: float
    n: int
    """It rests on this many labelled rows."""


class Paid(Record):
    usage: Usage = Usage()
    cost: float | None = None
    """This is in US dollars."""

    def __add__(self, other: "Paid") -> "Paid":
        is_known = self.cost is not None and other.cost is not None
        cost = round_score((self.cost or 0) + (other.cost or 0)) if is_known else None
        return Paid(usage=self.usage + other.usage, cost=cost)


class PromisedRow(Record):
    """This is a held-out row of the rechecked log, without its text."""

    truth: Value
    answer: Value | None
    group: int | None = Field(default=None, ge=0)
    confidence: float | None = Field(default=None, exclude_if=lambda sure: sure is None)


class Recheck(Record):
    """Variant a was not asked: its answers are those of this log."""

    log: str
    """This is the name of its file."""
    log_id: str
    logged_at: str | None = None
    logged_models: list[str] = []
    """The server named these models during that run."""
    promised: list[PromisedRow] = []
    """Where b answered new rows, a's score rests on these, and a has no record of answers."""


class ComparisonMetadata(Comparison, Budgets):
    """This is the first record of `loop versus` and of `loop recheck`."""

    type: Literal["comparison_metadata"] = "comparison_metadata"
    batch: bool = False
    test_note: str | None = None
    rows_hash: str
    rows: list[Row] = Field(min_length=1)
    recheck: Recheck | None = None

    @property
    def is_paired(self) -> bool:
        """Says whether both variants answered the same rows."""
        return not (self.recheck and self.recheck.promised)

    @property
    def answering(self) -> tuple[VariantId, ...]:
        """Returns the variants that have answers to `rows`."""
        return VARIANT_IDS if self.is_paired else ("b",)


class VariantAnswers(Paid, Provenance):
    """This is one variant's pass over the rows."""

    type: Literal["side_answers"] = "side_answers"
    side: VariantId
    predictions: AxisAnswers
    score: SplitScore
    unanswered: dict[str, str] = {}
    """By a row's id, this says why it got no answer."""
    confidences: list[float | None] = Field(default=[], exclude_if=is_empty)
    """A variant that abstains has the confidence of each answer here, and would give only some."""
    notices: list[str] = []
    cost_per_thousand: float | None = None
    """These answers were billed this much per thousand rows, whenever that was and whoever paid."""
    tokens_per_row: float | None = None


class AnswersVoided(Paid):
    """The model changed, so no answer before this record counts."""

    type: Literal["answers_voided"] = "answers_voided"
    reason: str


class ComparisonSummary(Conclusion):
    type: Literal["comparison_summary"] = "comparison_summary"
    model_check: Paid = Paid(cost=0)
    """This was spent on checking that the model did not change between the two variants."""


class Pattern(Record):
    """This many rows of the pile got these answers."""

    a: Value | None
    b: Value | None
    judge: Value | None = None
    rows: int = Field(ge=1, le=10**9)


class SettlementMetadata(Comparison, Paid, Provenance):
    """The first record of `loop settle` holds the comparison, and the answers on the pile."""

    type: Literal["settlement_metadata"] = "settlement_metadata"
    settles: str
    """This is the name of the log whose verdict was open."""
    settles_id: str
    iteration: int | None = Field(default=None, exclude_if=is_empty)
    """The user named this iteration of that log, in place of its winner."""
    pile: str
    pile_hash: str
    judge: Variant | None = None
    patterns: list[Pattern] = Field(min_length=1)
    usual_labels: list[tuple[Value, Annotated[int, Field(ge=1, le=10**9)]]] = Field(min_length=1)
    """Each label is the truth this often in the log that is settled. The most common is first."""
    sheet_columns: list[str] = Field(min_length=1)
    """The pile and the sheets call the text columns this."""
    counts_repeats: bool = False
    """A text counts as often as the pile has it. Otherwise each distinct text counted once."""


class DrawnRow(Record):
    id: str
    text: str
    fields: dict[str, str] = {}
    pattern: int = Field(ge=0)
    """This is its place in `patterns`."""
    group: int | None = Field(default=None, ge=0)
    """The rows of one group share this number."""
    repeats: int = Field(default=1, ge=1, le=10**9)
    """This many rows of the pile have this text."""
    copies: int = Field(default=1, ge=1, le=10**9)
    """This many have the text or a near-duplicate of it."""


class Sheet(Record):
    """These rows were drawn for a person to label. No row is drawn twice."""

    type: Literal["sheet"] = "sheet"
    timestamp: str
    name: str
    path: str | None = None
    """Its file was written to this path, which starts from the log's folder."""
    rows: list[DrawnRow]
    asked: list[str] | None = None
    """The file has these ids, where they are not those of `rows`. It leaves out rows that had a
    label, and adds those of a sheet that was lost.
    """

    @property
    def ids(self) -> list[str]:
        return [row.id for row in self.rows] if self.asked is None else self.asked


class InterimAnalysis(Conclusion):
    """This is one look at the labels so far. It spends part of the 5% of false verdicts."""

    type: Literal["look"] = "look"
    timestamp: str
    labels: dict[str, Value]
    """The look rests on these labels of the person's, by row id."""
    earlier_looks: int = Field(ge=0, le=10**6)
    """This counts the looks at this comparison, in this log or in another beside it."""
    alpha: float
    judge_weight: float | None = None
    bootstraps: bool = False
    """The strata are divided by how rare their labels are, and the interval allows for those."""
    flips_groups: bool = False
    """The interval also holds every change that flipping the groups' signs does not reject."""


ComparisonRecord = (
    ComparisonMetadata | VariantAnswers | AnswersVoided | RunResumed | ComparisonSummary
)
SettlementRecord = SettlementMetadata | Sheet | InterimAnalysis
