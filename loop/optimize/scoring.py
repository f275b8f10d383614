"""One round's predictions. Within a round, no row is classified twice under one prompt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loop.inference.prediction import Prediction, by_axis
from loop.inference.session import Session
from loop.optimize.plan import RunPlan
from loop.runlog.items import Item
from loop.runlog.records import AxisAnswers, Row, Split, Unanswered


@dataclass(frozen=True)
class ScoredPass:
    answers: dict[Split, AxisAnswers]
    unanswered: list[Unanswered]


class RoundScorer:
    def __init__(self, plan: RunPlan, session: Session) -> None:
        self._plan = plan
        self._session = session
        self._known: dict[str, dict[Item, Prediction]] = defaultdict(dict)

    @property
    def row_evaluations(self) -> int:
        return sum(map(len, self._known.values()))

    def predict(self, prompt: str, rows: Sequence[Row], purpose: str) -> list[Prediction]:
        known, items = self._known[prompt], [Item.of(row) for row in rows]
        if new := [item for item in dict.fromkeys(items) if item not in known]:
            predictions = self._session.predict(self._plan.predictor(prompt), new, purpose)
            known.update(zip(new, predictions, strict=True))
        return [known[item] for item in items]

    def score(self, prompt: str, rows: Mapping[Split, Sequence[Row]], purpose: str) -> ScoredPass:
        # One pass over all the splits keeps every worker busy.
        every = self.predict(prompt, [row for part in rows.values() for row in part], purpose)
        by_split = {split: self.predict(prompt, part, purpose) for split, part in rows.items()}
        return ScoredPass(
            {split: by_axis(own, every) for split, own in by_split.items()},
            [
                Unanswered(split=split, id=row.id, cause=prediction.cause)
                for split, own in by_split.items()
                for row, prediction in zip(rows[split], own, strict=True)
                if prediction.cause
            ],
        )
