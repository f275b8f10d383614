"""Feedback is all that a proposer learns about a run, and a proposal is what it answers.

Feedback is made from A alone, and has no room for B or C.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, Protocol

from loop.axes.axis import Axis, labels_in, shown
from loop.axes.reply_parser import json_objects
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.objectives import Objective
from loop.optimize.guards import Constraints, PromptVersion
from loop.runlog.probabilities import confidence
from loop.runlog.records import Failure, Row, SearchRules
from loop.runlog.setup import ClassifierSetup

SNIPPET_CHARS = 1000
# Rows that are right, shown for every three failures.
_KEEPERS_PER_FAILURE = 1 / 3
# A right answer with less confidence than this is a near miss.
_SURE = 0.9


FIELDS = ("revised_prompt", "rationale", "edit_summary")
TOO_LONG = "the request was too long for the proposer's context"


@dataclass(frozen=True)
class Brief:
    """This part of the feedback holds for the whole run."""

    axes: Mapping[str, Axis]
    """The primary axis is first."""
    objective: Objective
    classifier: str
    """This tells the proposer how the model reads a prompt."""
    setup: ClassifierSetup
    constraints: Constraints
    a_rows: Sequence[Row]
    failures_shown: int
    examples: int | None = None
    """The loop chooses this many examples, and with 0 there may be none."""
    may_name_examples: bool = False
    is_calibrated: bool = False
    rules: SearchRules = field(default_factory=SearchRules)

    @property
    def axis(self) -> Axis:
        return next(iter(self.axes.values()))


@dataclass(frozen=True)
class AnsweredRow:
    """This is a row of A, with the current prompt's answer."""

    row: Row
    truth: Value
    answer: Value | None
    probabilities: Mapping[str, float] | None = None
    reply: str | None = None
    """These are the classifier's own words, where it said more than the labels."""
    flip: tuple[Value | None, Value | None] | None = None

    @property
    def confidence(self) -> float | None:
        return confidence(self.probabilities, self.answer)

    @property
    def runner_up(self) -> str | None:
        """This is the likeliest other label, where the answer is a single one."""
        if not (self.probabilities and isinstance(self.answer, str)):
            return None
        others = {label: p for label, p in self.probabilities.items() if label != self.answer}
        return max(others, key=others.__getitem__, default=None)

    def as_failure(self) -> Failure:
        return Failure(
            id=self.row.id,
            text_snippet=self.row.text[:SNIPPET_CHARS],
            true_label=self.truth,
            predicted_label=self.answer,
        )


@dataclass(frozen=True)
class EarlierEdit:
    summary: str
    change_on_a: float
    fixed: int
    broken: int
    in_current_prompt: bool
    broken_rows: Sequence[AnsweredRow] = ()
    """The edit broke these rows, and gave them these answers. Only the last edit has them."""


@dataclass(frozen=True)
class Feedback:
    brief: Brief
    prompt: str
    wrong: Sequence[AnsweredRow]
    """Every scored row of A is here or in `right`."""
    right: Sequence[AnsweredRow]
    counts: Counts
    confusions: dict[str, int]
    earlier_edits: Sequence[EarlierEdit] = ()
    examples: Sequence[Row] = ()
    """The current prompt has these examples. They are in neither `wrong` nor `right`."""
    rounds_left: int | None = None
    """At most this many rounds are left, this one included. B may end the run sooner."""
    failures: Sequence[AnsweredRow] = ()
    """A request quotes this sample of `wrong`."""
    near_misses: Sequence[AnsweredRow] = ()
    """These least certain rows of `right` take the places that the failures leave."""
    keepers: Sequence[AnsweredRow] = ()
    """It quotes this sample of the rest of `right`."""
    rejections: Sequence[str] = ()
    """These say why the round's earlier proposals were turned down."""
    draw: int = 0
    """This number differs between the proposals of a run, and between seeds."""
    times_too_long: int = 0
    """So many of the run's requests did not fit the proposer's context."""

    @classmethod
    def of(cls, brief: Brief, prompt: str, answers: Answers) -> "Feedback":
        """Makes the feedback on a prompt from its answers to the leading rows of A."""
        rows = zip(brief.a_rows, answers, strict=False)
        answered = [AnsweredRow(row, row.labels[brief.axis.name], given) for row, given in rows]
        return cls.of_rows(brief, prompt, answered)

    @classmethod
    def of_rows(cls, brief: Brief, prompt: str, rows: Sequence[AnsweredRow]) -> "Feedback":
        axis = brief.axis
        truth, answers = [each.truth for each in rows], [each.answer for each in rows]
        return cls(
            brief,
            prompt,
            wrong=[each for each in rows if not axis.is_right(each.truth, each.answer)],
            right=[each for each in rows if axis.is_right(each.truth, each.answer)],
            counts=Counts.of(axis, truth, answers),
            confusions=axis.confusion_counts(truth, answers),
        )

    @property
    def version(self) -> PromptVersion:
        return PromptVersion(self.prompt, tuple(row.id for row in self.examples))

    def sampled(self, failures: int, draw: int) -> "Feedback":
        shown_wrong = sample_failures(self.wrong, self.brief.axis, failures, draw)
        # An edit written from all of A fails on little of it, but is unsure where new rows fail.
        unsure = [each for each in self.right if (each.confidence or 1) < _SURE]
        near = sorted(unsure, key=lambda each: each.confidence or 1)[: failures - len(shown_wrong)]
        taken = {each.row.id for each in near}
        rest = [each for each in self.right if each.row.id not in taken]
        count = max(3, round(len(shown_wrong) * _KEEPERS_PER_FAILURE))
        keepers = _sample_keepers(rest, shown_wrong, count, draw)
        return replace(self, failures=shown_wrong, near_misses=near, keepers=keepers, draw=draw)


def sample_failures(
    wrong: Sequence[AnsweredRow], axis: Axis, limit: int, draw: int
) -> list[AnsweredRow]:
    """Samples the failures, with seats for each confusion in proportion to its size."""
    shuffled = list(wrong)
    random.Random(draw).shuffle(shuffled)
    by_confusion: dict[tuple[str, str], list[AnsweredRow]] = {}
    for example in shuffled:
        confusion = axis.confusions(example.truth, example.answer)[0]
        by_confusion.setdefault(confusion, []).append(example)
    seats = [
        (len(examples) / (2 * taken + 1), example)
        for examples in by_confusion.values()
        for taken, example in enumerate(examples)
    ]
    seats.sort(key=lambda seat: -seat[0])
    return [example for _, example in seats[:limit]]


def _sample_keepers(
    right: Sequence[AnsweredRow], failures: Sequence[AnsweredRow], count: int, draw: int
) -> list[AnsweredRow]:
    """Samples right rows from each label in turn, first from those that an edit will pull from."""
    at_risk = (label for each in failures for label in labels_in(each.answer))
    by_label: dict[str, list[AnsweredRow]] = {label: [] for label in at_risk}
    for example in random.Random(draw).sample(right, len(right)):
        by_label.setdefault(shown(example.truth), []).append(example)
    return list(filter(None, chain.from_iterable(zip_longest(*by_label.values()))))[:count]


@dataclass(frozen=True)
class Proposal:
    prompt: str
    rationale: str
    summary: str
    examples: tuple[str, ...] | None = None
    """These are ids in A, in order. With `None`, the parent's examples are kept."""


@dataclass(frozen=True)
class NoProposal:
    reason: str


class Proposer(Protocol):
    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        """Returns an outcome for each feedback, in order."""


def proposal_in(text: str) -> Proposal | NoProposal:
    """Reads the last proposal in a text, with or without prose and fences round it."""
    if not (objects := json_objects(text)):
        return NoProposal("the reply is not a JSON object")
    return proposal_of(next((each for each in objects[::-1] if FIELDS[0] in each), objects[-1]))


def proposal_of(fields: Mapping[str, Any]) -> Proposal | NoProposal:
    ids = fields.get("examples")
    if ids is not None and not (
        isinstance(ids, list | tuple) and all(isinstance(x, str | int) for x in ids)
    ):
        return NoProposal("the reply's examples are not a list of ids")
    if missing := [name for name in FIELDS if not isinstance(fields.get(name), str)]:
        return NoProposal(f"the reply lacks {', '.join(missing)}, as text")
    prompt, rationale, summary = (_encodable(fields[name]) for name in FIELDS)
    examples = None if ids is None else tuple(_encodable(str(name)) for name in ids)
    return Proposal(prompt, rationale, " ".join(summary.split()), examples)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
