"""Races prompts on growing samples of A, so that only one pays for B and C."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.metrics.classification import Answers, macro_f1, per_class_f1
from loop.optimize.heats import first_sample, heats
from loop.optimize.scorer import Scorer
from loop.runlog.records import Row


@dataclass(frozen=True)
class Race:
    """A's rows are in random order, so each sample is a longer lead of them."""

    scorer: Scorer
    a_rows: Sequence[Row]
    axis: str

    def run(self, prompts: Sequence[str]) -> tuple[str, dict[str, str]]:
        """The winner, and why each other prompt lost."""
        field, losers = list(prompts), {}
        for size, _, survivors in heats(len(field), len(self.a_rows)):
            scores = self.ranked(field, size)
            leader = max(scores.values())
            field = list(scores)[:survivors]
            for prompt in scores.keys() - set(field):
                losers[prompt] = (
                    f"lost the race on {size:,} rows of A, with macro-F1 "
                    f"{scores[prompt]:.3f} against the leader's {leader:.3f}"
                )
        return field[0], losers

    def ranked(self, prompts: Sequence[str], size: int) -> dict[str, float]:
        scores = {p: macro_f1(self._truth(size), self._answers(p, size)) for p in prompts}
        return dict(sorted(scores.items(), key=lambda entry: -entry[1]))

    def labels_helped(self, prompt: str, parent_answers: Answers) -> set[str]:
        size = first_sample(len(self.a_rows))
        before = per_class_f1(self._truth(size), parent_answers[:size])
        after = per_class_f1(self._truth(size), self._answers(prompt, size))
        return {label for label in before if after[label] > before[label]}

    def _truth(self, size: int) -> list[str]:
        return [row.labels[self.axis] for row in self.a_rows[:size]]

    def _answers(self, prompt: str, size: int) -> Answers:
        texts = [row.text for row in self.a_rows[:size]]
        return [answer[self.axis] for answer in self.scorer.answers(prompt, texts, "racing on A")]
