"""How often a model that changes gives a false verdict, and one that samples is taken for changed.

Each trial makes the checks that a session makes, on a simulated model that is right on 60% of 180
rows. The edit does nothing, so any verdict is false.
"""

import random
import sys
from collections.abc import Callable, Sequence

from loop.axes.axis import AXIS_KINDS
from loop.inference.model_changes import changed_between, decisive_rows, drifted
from loop.metrics.objectives import Objective

ROWS, LABELS, MOST = 180, [*"abcde"], 0.05
AXIS = AXIS_KINDS["single"]("label", LABELS)
OBJECTIVE = Objective(AXIS, "accuracy")
Model = Callable[[Sequence[int]], list[str]]


class ChangingModel:
    def __init__(self, seed: int, noise: float, gain: float) -> None:
        self._chance, self._noise = random.Random(seed), noise
        self.truth = self._chance.choices(LABELS, k=ROWS)
        luck = [self._chance.random() for _ in range(ROWS)]
        wrong = [self._chance.choice([x for x in LABELS if x != true]) for true in self.truth]
        self.old, self.new = (
            self._model([self.truth[at] if luck[at] < skill else wrong[at] for at in range(ROWS)])
            for skill in (0.6, 0.6 + gain)
        )

    def _model(self, usual: list[str]) -> Model:
        def answer(rows: Sequence[int]) -> list[str]:
            draw = self._chance
            return [draw.choice(LABELS) if draw.random() < self._noise else usual[x] for x in rows]

        return answer

    def run(self, *, is_cached: bool) -> tuple[bool, bool]:
        """Whether a change was reported, and whether there was a verdict.

        The baseline is the old model's: from the cache, or from earlier in the same run.
        """
        baseline, is_reported = self.old(range(ROWS)), False
        if is_cached and drifted(list(enumerate(baseline)), self.new):
            baseline, is_reported = self.new(range(ROWS)), True
        edited = self.new(range(ROWS))
        is_changed, has_verdict = self._check(baseline, edited, self.new)
        return is_reported or is_changed, has_verdict and not is_changed

    def is_real_gain_lost(self) -> bool:
        """Here the two are one model under two prompts."""
        return self._check(self.old(range(ROWS)), self.new(range(ROWS)), self.old)[0]

    def _check(self, baseline: list[str], edited: list[str], older: Model) -> tuple[bool, bool]:
        decisive = decisive_rows(OBJECTIVE, AXIS, self.truth, (baseline, edited))
        rows = list(zip(range(ROWS), baseline, edited, strict=True))
        discordant = [row for row in rows if row[1] != row[2]]
        evidence = changed_between(discordant, older, self.new, lambda: [rows[x] for x in decisive])
        return bool(evidence), bool(decisive)


def main(trials: int) -> bool:
    met = []
    print("noise  change  cached  reported  false verdicts")
    for noise, gain in (
        *((0, gain) for gain in (0.05, 0.1, 0.35, -0.2)),
        *((noise, gain) for noise in (0.02, 0.1) for gain in (0.1, 0.35)),
        *((noise, 0) for noise in (0.02, 0.1, 0.3)),
    ):
        for is_cached in (True, False):
            results = [
                ChangingModel(seed, noise, gain).run(is_cached=is_cached) for seed in range(trials)
            ]
            reported, false = (sum(column) / trials for column in zip(*results, strict=True))
            print(f"{noise:5}  {gain:+6}  {is_cached!s:6}  {reported:8.1%}  {false:14.1%}")
            met.append(false <= MOST and (gain != 0 or reported <= MOST))
    for noise, gain in ((0.1, 0.1), (0.3, 0.35)):
        lost = (
            sum(ChangingModel(seed, noise, gain).is_real_gain_lost() for seed in range(trials))
            / trials
        )
        print(f"A real gain of {gain}, with noise {noise}, is taken for a change in {lost:.1%}")
        met.append(lost <= MOST)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 300))
