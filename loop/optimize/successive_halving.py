"""Successive halving: prompts compete on growing samples of A, and only one pays for B and C."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from loop.axes.axis import Axis
from loop.metrics.counts import Answers, Counts
from loop.metrics.objective import Objective, RankKey
from loop.optimize.guards import PromptVersion
from loop.optimize.rungs import first_sample, rungs
from loop.optimize.scoring import RoundScorer
from loop.runlog.derived import truth_of, without_examples
from loop.runlog.records import Row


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
