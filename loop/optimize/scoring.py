"""One round's predictions. Within a round, no row is classified twice under one prompt."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.inference.prediction import Prediction, by_axis
from loop.inference.session import Session
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.present.calibration import no_probabilities
from loop.runlog.items import Item
from loop.runlog.probabilities import as_logged, fit_calibration, is_likeliest
from loop.runlog.records import (
    AxisAnswers,
    Calibration,
    Flip,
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
