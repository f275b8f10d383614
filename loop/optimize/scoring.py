"""One round's predictions. Within a round, no row is classified twice under one prompt.

Successive halving: prompts compete on growing samples of A, and only one pays for B and C.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loop.axes.axis import Axis
from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.inference.session import Session
from loop.inference.template import Prediction, by_axis
from loop.metrics.counts import Answers, Counts
from loop.metrics.objectives import Objective, RankKey
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.settings import first_sample, rungs
from loop.reports.calibration import no_probabilities
from loop.runlog.derived import truth_of, without_examples
from loop.runlog.probabilities import as_logged, fit_calibration, is_likeliest
from loop.runlog.records import (
    AxisAnswers,
    Calibration,
    Flip,
    Item,
    Probabilities,
    Row,
    Split,
    Unanswered,
)

_LONGEST_REPLY = 2000


@dataclass(frozen=True)
class ScoredPass:
    """A prompt's results on some splits, as the log keeps them."""

    answers: dict[Split, AxisAnswers]
    probabilities: dict[Split, Probabilities]
    calibration: Calibration | None
    replies: list[str | None]
    answers_are_sampled: bool
    unanswered: list[Unanswered]
    flips: list[Flip]

    def fields(self, *names: str) -> dict[str, Any]:
        """Those of every record of a pass, and these too."""
        shared = ("answers_are_sampled", "unanswered", "flips")
        return {name: getattr(self, name) for name in (*shared, *names)}


class RoundScorer:
    def __init__(self, plan: RunPlan, session: Session) -> None:
        self._plan = plan
        self._session = session
        self._known: dict[PromptVersion, dict[Item, Prediction]] = defaultdict(dict)

    @property
    def row_evaluations(self) -> int:
        return sum(map(len, self._known.values()))

    def score(
        self,
        version: PromptVersion,
        rows: Mapping[Split, Sequence[Row]],
        purpose: str,
        calibration: Calibration | None = None,
    ) -> ScoredPass:
        """A run that calibrates fits its rule on these rows of A, unless it is given one."""
        plan, several = self._plan, self._plan.axis.takes_several
        # One pass over all the splits keeps every worker busy.
        every = self._predict(version, [row for part in rows.values() for row in part], purpose)
        own = {split: self._predict(version, part, purpose) for split, part in rows.items()}
        logged = {
            split: [
                as_logged(each.probabilities.get(plan.axis.name), several=several) for each in part
            ]
            for split, part in own.items()
        }
        if plan.metadata.calibrate and calibration is None:
            calibration = self._fit(version, rows["A"], logged["A"], own["A"])
        predictor = plan.predictor(*version, calibration)
        decided = {split: predictor.decided(part) for split, part in own.items()}
        replies = [self._said(each) for each in own.get("A", ())]
        return ScoredPass(
            answers={split: by_axis(part, every) for split, part in decided.items()},
            probabilities=logged if any(map(any, logged.values())) else {},
            calibration=calibration,
            replies=replies if any(replies) else [],
            answers_are_sampled=not all(
                is_likeliest(chances, each.label)
                for split, part in own.items()
                for chances, each in zip(logged[split], part, strict=True)
            ),
            unanswered=[
                Unanswered(split=split, id=row.id, cause=each.cause)
                for split, row, each in _by_row(rows, decided)
                if each.cause
            ],
            flips=[
                Flip(split=split, id=row.id, answers=each.flip)
                for split, row, each in _by_row(rows, decided)
                if each.flip
            ],
        )

    def _predict(
        self, version: PromptVersion, rows: Sequence[Row], purpose: str
    ) -> list[Prediction]:
        known, items = self._known[version], [Item.of(row) for row in rows]
        if new := [item for item in dict.fromkeys(items) if item not in known]:
            predictions = self._session.predict(self._plan.predictor(*version), new, purpose)
            known.update(zip(new, predictions, strict=True))
        return [known[item] for item in items]

    def _fit(
        self,
        version: PromptVersion,
        rows: Sequence[Row],
        logged: Probabilities,
        own: list[Prediction],
    ) -> Calibration | None:
        plan = self._plan
        rule = fit_calibration(plan.objective, plan.axis, rows, logged, version.examples)
        if rule is None and any(each.label is not None for each in own):
            raise LoopError(no_probabilities(plan.metadata))
        return rule

    def _said(self, prediction: Prediction) -> str | None:
        """The reply, unless it holds nothing but the labels."""
        reply, parser = (prediction.reply or "").strip(), self._plan.template.parser
        given = json_object(reply) if reply.startswith("{") and reply.endswith("}") else None
        is_plain = (
            given
            and all(axis.field in given for axis in parser.axes)
            and len(given) == len(parser.axes)
        )
        if (
            prediction.label is not None
            and not prediction.flip
            and (is_plain or parser.primary.read(reply))
        ):
            return None
        if len(reply) <= _LONGEST_REPLY:
            return reply or None
        half = _LONGEST_REPLY // 2
        return f"{reply[:half]} [... {len(reply) - 2 * half:,} characters cut ...] {reply[-half:]}"


def _by_row(
    rows: Mapping[Split, Sequence[Row]], predictions: Mapping[Split, Sequence[Prediction]]
) -> Iterator[tuple[Split, Row, Prediction]]:
    for split, part in rows.items():
        yield from ((split, row, each) for row, each in zip(part, predictions[split], strict=True))


@dataclass(frozen=True)
class SuccessiveHalving:
    """A's rows are in random order, so each sample is a longer lead of them."""

    scorer: RoundScorer
    a_rows: Sequence[Row]
    axis: Axis
    objective: Objective
    parent_answers: Answers

    def run(
        self, prompts: Sequence[PromptVersion]
    ) -> tuple[PromptVersion, dict[PromptVersion, str]]:
        """The winner, and why each other prompt lost."""
        field, losers = list(prompts), {}
        for size, _, survivors in rungs(len(field), len(self.a_rows)):
            rank_keys = self.ranked(field, size)
            leader = max(rank_keys.values())
            field = list(rank_keys)[:survivors]
            for prompt in rank_keys.keys() - set(field):
                own = rank_keys[prompt]
                further = " and further from the floors" * (own.floor_margin < leader.floor_margin)
                losers[prompt] = (
                    f"was eliminated on {size:,} rows of A, with {self.objective.title} "
                    f"{own.value:.3f} against the leader's {leader.value:.3f}{further}"
                )
        return field[0], losers

    def ranked(self, prompts: Sequence[PromptVersion], size: int) -> dict[PromptVersion, RankKey]:
        """On the same rows, so without any that is an example of one of them."""
        examples = {name for version in prompts for name in version.examples}
        keys = {
            version: self.objective.rank_key(self._counts(self._answers(version, size), examples))
            for version in prompts
        }
        return dict(sorted(keys.items(), key=lambda entry: entry[1], reverse=True))

    def labels_helped(self, version: PromptVersion) -> set[str]:
        size = first_sample(len(self.a_rows))
        before = self._counts(self.parent_answers[:size], version.examples).f1[0]
        after = self._counts(self._answers(version, size), version.examples).f1[0]
        return {label for at, label in enumerate(self.axis.labels) if after[at] > before[at]}

    def _counts(self, answers: Answers, examples: Collection[str]) -> Counts:
        by_axis = {self.axis.name: list(answers)}
        rows, given = without_examples(self.a_rows[: len(answers)], by_axis, examples)
        return Counts.of(self.axis, truth_of(rows, self.axis), given[self.axis.name])

    def _answers(self, version: PromptVersion, size: int) -> Answers:
        scored = self.scorer.score(version, {"A": self.a_rows[:size]}, "comparing candidates on A")
        return scored.answers["A"][self.axis.name]
