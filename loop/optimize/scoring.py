"""This module scores one round's prompts, and races its candidates by successive halving.

Within a round, no row is classified twice under one prompt. Candidates compete on growing samples
of A, and only the one that is left pays for B and C.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from loop.axes.axis import Axis
from loop.errors import LoopError
from loop.inference.scoring import LoggedAnswers, logged_probabilities
from loop.inference.session import Session
from loop.inference.template import Prediction
from loop.metrics.counts import Answers, Counts
from loop.metrics.objectives import Objective, RankKey
from loop.models.budget import Amount, likely_least
from loop.models.model import LanguageModel
from loop.optimize.guards import PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.settings import first_sample, rungs
from loop.reports.calibration import fitted_rule, no_probabilities
from loop.runlog.derived import truth_of, without_examples
from loop.runlog.records import (
    Calibration,
    Drop,
    Item,
    Iteration,
    Row,
    Split,
)
from loop.runlog.schedule import drop_of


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
    ) -> LoggedAnswers:
        """Scores a prompt. A run that calibrates fits a rule on A, unless it is given one."""
        plan = self._plan
        # One pass over all the splits keeps every worker busy.
        self._predict(version, [row for part in rows.values() for row in part], purpose)
        own = {split: self._predict(version, part, purpose) for split, part in rows.items()}
        if plan.metadata.calibrate and calibration is None:
            calibration = self._fit(version, own)
        return LoggedAnswers.of(plan.predictor(*version, calibration), rows, own)

    def drop(self, version: PromptVersion, steps: Sequence[Iteration], purpose: str) -> Drop | None:
        """Scores an edit on A and on growing parts of B, and says if it can hardly win there."""
        plan, on_b = self._plan, self._plan.rows["B"]

        def answer(places: list[int]) -> Answers:
            rows: dict[Split, list[Row]] = {"A": plan.rows["A"], "B": [on_b[at] for at in places]}
            return self.score(version, rows, purpose).answers["B"][plan.axis.name]

        if plan.metadata.rules.b_stages:
            self._refuse_if_hopeless(version, plan.splits_of(len(steps)))
        return drop_of(plan.metadata, steps, answer)

    def _refuse_if_hopeless(self, version: PromptVersion, splits: Sequence[Split]) -> None:
        """Pays for no stage of an edit that could not be scored to the end, if it were to win."""
        model, classifier = self._plan.model, self._plan.predictor(*version)
        if not isinstance(model, LanguageModel) or model.runs_here:
            return
        items = {Item.of(row) for split in splits for row in self._plan.rows[split]}
        requests = map(classifier.request, classifier.asked_about(items))
        unpaid = (each for each in requests if not self._session.client(model).is_cached(each))
        least = sum((likely_least(each, model.price, False) for each in unpaid), Amount())
        if refusal := self._session.meter.refusal(least):
            raise refusal

    def _predict(
        self, version: PromptVersion, rows: Sequence[Row], purpose: str
    ) -> list[Prediction]:
        known, items = self._known[version], [Item.of(row) for row in rows]
        if new := [item for item in dict.fromkeys(items) if item not in known]:
            predictions = self._session.predict(self._plan.predictor(*version), new, purpose)
            known.update(zip(new, predictions, strict=True))
        return [known[item] for item in items]

    def _fit(
        self, version: PromptVersion, own: Mapping[Split, list[Prediction]]
    ) -> Calibration | None:
        plan, classifier = self._plan, self._plan.predictor(*version)
        logged = {split: logged_probabilities(classifier, part) for split, part in own.items()}
        rule = fitted_rule(plan.metadata, logged, version.examples)
        if rule is None and any(each.label is not None for each in own["A"]):
            raise LoopError(no_probabilities(plan.metadata))
        return rule


@dataclass(frozen=True)
class SuccessiveHalving:
    """This races candidates on ever longer leads of A, whose rows are in random order."""

    scorer: RoundScorer
    a_rows: Sequence[Row]
    axis: Axis
    objective: Objective
    parent_answers: Answers

    def run(
        self, prompts: Sequence[PromptVersion]
    ) -> tuple[PromptVersion, dict[PromptVersion, str]]:
        """Returns the winner, and why each other prompt lost."""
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
        """Ranks the prompts on the same rows, so without any that is an example of one of them."""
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
