"""This simulates searches on a classifier whose true scores are known, under the loop's own rules.

A row is right where its margin is positive. An edit shifts every margin by its true effect, and
each by some noise, so that it fixes some rows and breaks others.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from loop.metrics.counts import Answers, Value
from loop.optimize.settings import stages_of_b
from loop.runlog.decisions import best_of, done_signal
from loop.runlog.derived import build_iteration
from loop.runlog.records import Iteration, Row, RunMetadata, SearchRules
from loop.runlog.schedule import drop_of, tie_break_of
from loop.runlog.setup import AxisSettings

_POPULATION = 4000
# This much of an edit's noise on a row is its own, and the rest is the row's under every prompt.
_CHURN = 0.45


@dataclass(frozen=True)
class World:
    """One task and the edits that will be proposed for it, whatever the search makes of them."""

    seed: int
    b_rows: int
    shares: tuple[float, ...]
    """Each label has this share of the rows."""
    first_gain: float
    """The first edit shifts the margins by this. From a score of 0.72, 0.4 gains about 0.12."""
    edits: int = 8

    @cached_property
    def _truth(self) -> np.ndarray:
        drawn = np.random.default_rng(self.seed).choice(
            len(self.shares), _POPULATION, p=self.shares
        )
        # B is stratified, as the loop's is.
        quantiles = (np.arange(self.b_rows) + 0.5) / self.b_rows
        drawn[: self.b_rows] = np.searchsorted(np.cumsum(self.shares), quantiles)
        return drawn

    @cached_property
    def _margins(self) -> np.ndarray:
        random, labels = np.random.default_rng([self.seed, 1]), len(self.shares)
        later = self.first_gain + random.normal(-0.08, 0.16, self.edits - 1)
        shifts = 0.6 + np.array([0, self.first_gain, *later])[:, None]
        by_label = random.normal(0, 0.15, (self.edits + 1, labels))[:, self._truth]
        churn = random.normal(0, _CHURN, (self.edits + 1, _POPULATION))
        by_row = random.normal(0, (1 - _CHURN**2) ** 0.5, _POPULATION)
        return np.asarray(shifts + by_label + churn + by_row)

    @cached_property
    def _answers(self) -> np.ndarray:
        return np.where(self._margins > 0, self._truth, (self._truth + 1) % len(self.shares))

    @cached_property
    def true_scores(self) -> list[float]:
        """Returns each prompt's macro-F1 on the rows outside B."""
        truth, answers = self._truth[self.b_rows :], self._answers[:, self.b_rows :]

        def count(labels: np.ndarray) -> np.ndarray:
            return np.bincount(labels, minlength=len(self.shares))

        return [
            float(np.mean(2 * count(truth[x == truth]) / (count(truth) + count(x))))
            for x in answers
        ]

    @cached_property
    def _metadata(self) -> RunMetadata:
        labels = [*map(str, range(len(self.shares)))]
        on_b = self._truth[: self.b_rows]
        rows = [Row(id=str(at), text="", labels={"y": str(y)}) for at, y in enumerate(on_b)]
        return RunMetadata(
            model="simulated",
            start_prompt="",
            policy="best",
            iteration_cap=self.edits,
            axes={"y": AxisSettings(role="primary", labels=labels)},
            rows={"A": rows[:1], "B": rows, "C": rows[:1]},
            rules=SearchRules(breaks_ties=True),
        )

    @cached_property
    def _scored(self) -> list[Iteration]:
        """Returns every prompt with its full score on B."""
        steps = []
        for number, margins in enumerate(self._margins[:, : self.b_rows]):
            # Each prompt has a confidence of its own, which says nothing of how good it is.
            sharpness = 3 * np.random.default_rng([self.seed, 2, number]).lognormal(0, 0.3)
            chances = 1 / (1 + np.exp(-sharpness * margins))
            answers: list[Value | None] = [*map(str, self._answers[number, : self.b_rows])]
            step = build_iteration(
                self._metadata,
                number,
                None,
                "x" * number,
                {"B": {"y": answers}},
                probabilities={
                    "B": [{str(y): p} for y, p in zip(self._truth, chances, strict=False)]
                },
            )
            steps.append(step.model_copy(update={"tie_break": tie_break_of(self._metadata, step)}))
        return steps

    def search(
        self, *, drops: bool = False, ties: bool = False, noise: bool = False, **stops: float | None
    ) -> "Outcome":
        stages = stages_of_b(self.b_rows) if drops else []
        rules = SearchRules(b_stages=stages, breaks_ties=ties, stops_within_noise=noise)
        metadata = self._metadata.model_copy(update={"rules": rules, **stops})
        scored = [x if ties else x.model_copy(update={"tie_break": None}) for x in self._scored]
        steps, calls = scored[:1], self.b_rows
        while not done_signal(metadata, steps, metadata):
            step = scored[len(steps)]
            answers = (step.predictions or {})["B"]["y"]
            drop = drop_of(metadata, steps, partial(_at_places, answers))
            steps.append(step.model_copy(update={"dropped": drop}))
            calls += len(drop.predictions) if drop else self.b_rows
        winner = best_of(steps)
        is_best = self.true_scores[winner] == max(self.true_scores[: len(steps)])
        return Outcome(
            self.true_scores[winner] - self.true_scores[0], is_best, len(steps) - 1, calls
        )


def _at_places(answers: Answers, places: list[int]) -> Answers:
    return [answers[at] for at in places]


@dataclass(frozen=True)
class Outcome:
    true_gain: float
    found_the_best: bool
    edits: int
    calls_on_b: int
