"""These records say how a classifier is asked and judged, and what its calls cost.

A task file sets them, and every kind of log keeps them.
"""

from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from loop.axes.axis import AXIS_KINDS, Axis, AxisKind
from loop.metrics.objectives import DEFAULT_MEASURE, MEASURES, Floor, Objective, Rate

FORMAT_VERSION = 4

Role = Literal["primary", "tracked", "guardrail"]


def is_empty(value: object) -> bool:
    return not value


class Record(BaseModel):
    model_config = ConfigDict(
        extra="ignore", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class AxisSettings(Record):
    """An axis is one thing that the classifier labels, such as a ticket's topic."""

    role: Role
    labels: list[str]
    """On an ordinal axis, they are in order."""
    kind: AxisKind = "single"
    values: list[float] | None = Field(default=None, exclude_if=lambda values: values is None)
    """On an ordinal axis, each label has this number. Otherwise labels are one step apart."""
    frozen_block: str | None = Field(default=None, min_length=1)
    """No edit may change the prompt's block from this heading to the next blank line."""
    reply_field: str | None = Field(default=None, min_length=1, max_length=200)
    """A JSON reply holds this axis at this dotted path. The default is the axis's name."""
    reply_pattern: str | None = Field(default=None, min_length=1)
    """In a reply of free text, the group of this pattern's last match is the answer."""


class ReplySettings(Record):
    format: Literal["schema", "json", "text", "tool"] = "schema"
    """A `schema` is enforced by the provider, `json` is asked for in words, `text` is free, and
    `tool` reads the arguments of a tool call.
    """
    logprobs: bool = Field(default=False, exclude_if=is_empty)
    """An `openai:` server is asked for the probabilities of its tokens."""
    own_schema: dict[str, Any] | None = None
    """The user's JSON Schema takes the place of the generated one."""
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    effort: str | None = None


class RequestBody(Record):
    """The application sends this body, with `{{column}}` for a row's texts."""

    form: Literal["messages", "chat", "responses"]
    """It is for Anthropic's Messages, or for OpenAI's Chat Completions or Responses."""
    body: dict[str, Any]
    instructions: list[str | int]
    """The prompt replaces the text at this path, which is empty in `body`."""


class Swap(Record):
    """A pairwise judge is asked in both orders. Each label names the column in its place."""

    columns: tuple[str, str]
    labels: tuple[str, str] | list[tuple[str, str]]
    """These are one pair of labels that mirror each other, or several such pairs."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return self.labels if isinstance(self.labels, list) else [self.labels]

    @property
    def mirror(self) -> dict[str, str]:
        """Maps each paired label to the one that says the same with the two texts swapped."""
        return dict(self.pairs) | {second: first for first, second in self.pairs}


class ObjectiveSettings(Record):
    name: str = DEFAULT_MEASURE
    label: str | None = None
    beta: float | None = Field(default=None, gt=0, le=1000)
    floors: dict[str, dict[Rate, Annotated[float, Field(ge=0, le=1)]]] = {}
    """By label, a prompt must reach at least this precision or recall on B."""

    def on(self, axis: Axis) -> Objective:
        """Returns the objective on an axis. Raises `ValueError`, naming the key, if it does not
        fit.
        """
        if problem := self._problem(axis):
            raise ValueError(f"objective.{problem}")
        floors = tuple(
            Floor(label, rate, least)
            for label, rates in self.floors.items()
            for rate, least in rates.items()
        )
        return Objective(axis, self.name, self.label, self.beta, floors)

    def _problem(self, axis: Axis) -> str | None:
        if (measure := MEASURES.get(self.name)) is None:
            return f"name: {self.name!r} is not one of {', '.join(MEASURES)}"
        if axis.kind not in measure.kinds:
            kinds = " or ".join(measure.kinds)
            return (
                f"name: {self.name} needs an axis of kind {kinds}, and {axis.name} is {axis.kind}"
            )
        if measure.takes_label and self.label is None:
            return f"label: {self.name} is of one label of {axis.name}, so name it"
        for key, is_taken in (("label", measure.takes_label), ("beta", measure.takes_beta)):
            if getattr(self, key) is not None and not is_taken:
                return f"{key}: {self.name} takes no {key}"
        named = [("label", self.label), *(("floors", label) for label in self.floors)]
        for key, label in named:
            if label is not None and label not in axis.labels:
                hint = "".join(
                    f"; did you mean {x!r}?" for x in get_close_matches(label, axis.labels, 1)
                )
                return f"{key}: {label!r} is not a label of {axis.name}{hint}"
        return None


class SourceColumns(Record):
    """The task's table called its columns this, so more rows can be read in the same way."""

    texts: list[str] = []
    id: str | None = None
    notes: str | None = None
    group: str | None = None
    time: str | None = None
    split: str | None = None
    labels: dict[str, list[str]] = {}
    """By axis, its columns have these names, where they are not the axis's own."""
    separators: dict[str, str] = {}
    """By axis, this stands between a cell's labels."""
    names: dict[str, dict[str, str]] = {}
    """By axis, each code in the table stands for this label."""
    one_hot: list[str] = []
    """For these axes, `labels` are a 0/1 column for each label, in order."""


@lru_cache(maxsize=64)
def _open_axis(
    kind: AxisKind, name: str, labels: tuple[str, ...], values: tuple[float, ...]
) -> Axis:
    """Every score opens the axes, and indexing many labels takes a while."""
    return AXIS_KINDS[kind](name, labels, values)


class ClassifierSetup(Record):
    """With a prompt and a model, this fixes each request and how its reply is read."""

    axes: dict[str, AxisSettings] = {}
    text_columns: list[str] = []
    """These are the keys of each row's `fields`."""
    template: str | None = None
    """This is the user message, with `{{column}}` placeholders. The default is the row's text."""
    prompt_is_message: bool = False
    """The prompt holds the placeholders, and is filled in and sent as the one user message."""
    reply: ReplySettings = ReplySettings()
    request: RequestBody | None = Field(default=None, exclude_if=is_empty)
    swap: Swap | None = Field(default=None, exclude_if=is_empty)

    @property
    def primary_axis(self) -> str | None:
        return next((name for name, axis in self.axes.items() if axis.role == "primary"), None)

    def without_rows(self) -> "ClassifierSetup":
        """Returns only these settings, also where this is a log's first record."""
        return ClassifierSetup(
            **{name: getattr(self, name) for name in ClassifierSetup.model_fields}
        )

    def with_logprobs(self, logprobs: bool) -> Self:
        reply = self.reply.model_copy(update={"logprobs": logprobs})
        return self.model_copy(update={"reply": reply})

    def open_axes(self) -> dict[str, Axis]:
        """Returns the axes with the primary one first, since a bare label answers that one."""
        ordered = sorted(self.axes.items(), key=lambda item: item[1].role != "primary")
        return {
            name: _open_axis(axis.kind, name, tuple(axis.labels), tuple(axis.values or ()))
            for name, axis in ordered
        }

    def open_primary_axis(self) -> Axis:
        return next(iter(self.open_axes().values()))


class SeenRow(Record):
    """A row that a prompt has seen, without its labels."""

    text: str
    fields: dict[str, str] = Field(default={}, exclude_if=is_empty)
    group: str | None = Field(default=None, exclude_if=is_empty)


class TextFingerprint(Record):
    """These hashes of one text find its near-duplicates."""

    whole: str
    parts: list[str] = Field(default=[], exclude_if=is_empty)
    """These are of the text without some first or last lines, and of the messages that it holds."""
    shingles: list[int] = Field(default=[], exclude_if=is_empty)
    """These are the least 16-bit hashes of its runs of three words, in order."""
    size: int = Field(default=0, exclude_if=is_empty)
    """It has this many such runs in all."""
    sketch: str = Field(default="", pattern="^([0-9a-f]{32})?$", exclude_if=is_empty)
    """A short text has these 128 bits, of which a typing error changes only a few."""
    letters: int = Field(default=0, ge=0, le=10**9, exclude_if=is_empty)


class Fingerprint(Record):
    """These hashes stand for a row whose text a log may not hold."""

    exact: str
    wording: str
    """Rows that are copies of each other share this."""
    groups: list[str] = Field(default=[], exclude_if=is_empty)
    texts: list[TextFingerprint]
    """There is one for each text column."""
    unlike: list[str] = Field(default=[], exclude_if=is_empty)
    """These are the `exact` hashes of held-out rows that the others here would take for copies."""


class TunedOn(Record):
    """What a log's prompts were tuned on elsewhere. None of these rows may judge them."""

    fingerprints: list[Fingerprint] = Field(default=[], exclude_if=is_empty)
    quotes: list[str] = Field(default=[], exclude_if=is_empty)
    """These passages of the log's own prompts come from those rows. A private page masks them."""
    rows: list[SeenRow] = Field(default=[], exclude_if=is_empty)
    """Format 3 held the rows themselves."""
    is_complete: bool = True
    """This is false where another optimizer saw rows that nobody has named."""

    @property
    def has_rows(self) -> bool:
        return bool(self.rows or self.fingerprints)

    @property
    def known_texts(self) -> list[str]:
        """Returns all that the log knows of those rows' wording."""
        return [*self.quotes, *(row.text for row in self.rows)]


class ScoredSetup(ClassifierSetup):
    """The first record of every kind of log says this about its task."""

    format_version: int = FORMAT_VERSION
    public: bool = False
    """The task says that pages may show its rows."""
    tuned_on: TunedOn = Field(default=TunedOn(), exclude_if=lambda given: given == TunedOn())
    columns: SourceColumns = SourceColumns()
    objective: ObjectiveSettings = ObjectiveSettings()
    unused_labels: list[str] = Field(default=[], exclude_if=is_empty)
    """No row of the task has these labels, so an interval need not allow for such rows."""

    def open_objective(self) -> Objective:
        """Returns the objective. It needs a primary axis, which every log with rows has."""
        axis = self.open_primary_axis()
        # An older log keeps its interval, which made no allowance for the rows of a rare label.
        unused = self.unused_labels if self.format_version >= 4 else axis.labels
        return replace(self.objective.on(axis), unused_labels=frozenset(unused))


class Usage(Record):
    """This counts the calls that were paid for. A reply found in the reply cache adds nothing."""

    calls: int = 0
    input_tokens: int = 0
    """These were neither read from nor written to the provider's prompt cache."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = Field(default=0, exclude_if=is_empty)
    """So many of `cache_write_tokens` are kept for an hour, at twice the price of input."""

    @property
    def tokens(self) -> int:
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + self.output_tokens + cached

    def __add__(self, other: Self) -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})

    def __sub__(self, other: Self) -> "Usage":
        return Usage(**{name: count - getattr(other, name) for name, count in self})


class Rates(Record):
    """These are US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float = Field(ge=0)
    cache_write: float = Field(ge=0)


class PriceTier(Rates):
    above: int = Field(ge=0)
    """These rates hold for a call whose prompt has more tokens than this."""


class Price(Rates):
    tiers: list[PriceTier] = Field(default=[], exclude_if=is_empty)
