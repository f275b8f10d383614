"""Passes of the classifier over rows. Within a round, none is classified twice under one prompt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loop.events import Callbacks
from loop.models.classifier import Answer, Classifier
from loop.runlog.items import Item
from loop.runlog.records import AxisAnswers, Row, Split, Unanswered


@dataclass(frozen=True)
class Predictions:
    by_split: dict[Split, AxisAnswers]
    unanswered: list[Unanswered]


class Passes:
    def __init__(self, classifier: Classifier, callbacks: Callbacks) -> None:
        self._classifier = classifier
        self._callbacks = callbacks
        self._answers: dict[str, dict[Item, Answer]] = defaultdict(dict)

    @property
    def row_evaluations(self) -> int:
        return sum(map(len, self._answers.values()))

    def answers(self, prompt: str, rows: Sequence[Row], purpose: str) -> list[Answer]:
        known, items = self._answers[prompt], [Item.of(row) for row in rows]
        if new := [item for item in dict.fromkeys(items) if item not in known]:
            self._callbacks.working(purpose, len(new))
            answers = self._classifier.classify(prompt, new, self._callbacks.advance)
            known.update(zip(new, answers, strict=True))
        return [known[item] for item in items]

    def predict(
        self, prompt: str, rows: Mapping[Split, Sequence[Row]], purpose: str
    ) -> Predictions:
        # One pass over all the splits keeps every worker busy.
        answers = self.answers(prompt, [row for part in rows.values() for row in part], purpose)
        axes = dict.fromkeys(axis for answer in answers for axis in answer.labels)
        predictions, remaining = Predictions({}, []), iter(answers)
        for split, part in rows.items():
            given = [next(remaining) for _ in part]
            predictions.by_split[split] = {
                axis: [answer.labels.get(axis) for answer in given] for axis in axes
            }
            predictions.unanswered.extend(
                Unanswered(split=split, id=row.id, cause=answer.cause)
                for row, answer in zip(part, given, strict=True)
                if answer.cause
            )
        return predictions
