"""Successive halving: prompts compete on growing samples of A, and only one pays for B and C."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.axes.axis import Axis
from loop.metrics.counts import Answers, Counts
from loop.metrics.objective import Objective, RankKey
from loop.optimize.rungs import first_sample, rungs
from loop.optimize.scoring import RoundScorer
from loop.runlog.derived import truth_of
from loop.runlog.records import Row


@dataclass(frozen=True)
class SuccessiveHalving:
    """A's rows are in random order, so each sample is a longer lead of them."""

    scorer: RoundScorer
    a_rows: Sequence[Row]
    axis: Axis
    objective: Objective
    parent_answers: Answers

    def run(self, prompts: Sequence[str]) -> tuple[str, dict[str, str]]:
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
                    f"lost the race on {size:,} rows of A, with {self.objective.title} "
                    f"{own.value:.3f} against the leader's {leader.value:.3f}{further}"
                )
        return field[0], losers

    def ranked(self, prompts: Sequence[str], size: int) -> dict[str, RankKey]:
        rank_keys = {
            p: self.objective.rank_key(self._counts(self._answers(p, size))) for p in prompts
        }
        return dict(sorted(rank_keys.items(), key=lambda entry: entry[1], reverse=True))

    def labels_helped(self, prompt: str) -> set[str]:
        size = first_sample(len(self.a_rows))
        before = self._counts(self.parent_answers[:size]).f1[0]
        after = self._counts(self._answers(prompt, size)).f1[0]
        return {label for at, label in enumerate(self.axis.labels) if after[at] > before[at]}

    def _counts(self, answers: Answers) -> Counts:
        return Counts.of(self.axis, truth_of(self.a_rows[: len(answers)], self.axis), answers)

    def _answers(self, prompt: str, size: int) -> Answers:
        answers = self.scorer.predict(prompt, self.a_rows[:size], "racing on A")
        return [answer.labels[self.axis.name] for answer in answers]
