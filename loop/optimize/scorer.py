"""Answers for one round's prompts. No row is classified twice under one prompt."""

from collections.abc import Sequence

from loop.classifiers import Answer, Classifier
from loop.optimize.observer import Observer


class Scorer:
    def __init__(self, classifier: Classifier, observer: Observer) -> None:
        self._classifier = classifier
        self._observer = observer
        self._answers: dict[str, dict[str, Answer]] = {}

    @property
    def row_evaluations(self) -> int:
        return sum(map(len, self._answers.values()))

    def answers(self, prompt: str, texts: Sequence[str], purpose: str) -> list[Answer]:
        known = self._answers.setdefault(prompt, {})
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            self._observer.working(purpose, len(new))
            answers = self._classifier.classify(prompt, new, self._observer.advance)
            known.update(zip(new, answers, strict=True))
        return [known[text] for text in texts]
