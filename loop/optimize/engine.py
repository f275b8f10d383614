"""The loop: score the baseline, then revise and re-score until a done-signal fires."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from loop.classifiers import Classifier
from loop.models.budget import BudgetReached
from loop.optimize import stop
from loop.optimize.feedback import EarlierEdit, Feedback
from loop.optimize.guards import Guards
from loop.optimize.ledger import Ledger
from loop.optimize.observer import Observer
from loop.optimize.plan import Plan
from loop.optimize.proposers import Proposer
from loop.optimize.race import Race
from loop.optimize.scorer import Scorer
from loop.optimize.search import Search
from loop.optimize.standing import best_iteration, standings
from loop.runlog import derived
from loop.runlog.assemble import build_iteration, build_summary, total_cost
from loop.runlog.journal import Journal
from loop.runlog.records import AxisAnswers, Budgets, DoneSignal, Iteration, Rejection, Split


@dataclass
class Engine:
    plan: Plan
    budgets: Budgets
    classifier: Classifier
    proposer: Proposer
    ledger: Ledger
    journal: Journal
    observer: Observer
    iterations: list[Iteration]

    def run(self) -> None:
        if not self.iterations:
            self._log(self._begin_round(), None, self.plan.metadata.start_prompt)
        while not (signal := self._done_signal(self.iterations)):
            scorer = self._begin_round()
            parent = self.iterations[self.plan.policy(standings(self.iterations), self.plan.seed)]
            search = self._search(scorer, parent)
            if not search.briefing.confusions:
                return self._finish("proposer_failed", "A has no failures left to read")
            try:
                if not self._revise(scorer, parent, search):
                    detail = f"no usable proposal; the last: {search.rejections[-1].reason}"
                    return self._finish("proposer_failed", detail, search.rejections)
            except BudgetReached as budget:
                return self._finish(budget.signal, str(budget), search.rejections, budget.needed)
        self._begin_round()
        return self._finish(signal)

    def _begin_round(self) -> Scorer:
        self._started = time.monotonic()
        self.ledger.begin_round(self.iterations)
        return Scorer(self.classifier, self.observer)

    def _revise(self, scorer: Scorer, parent: Iteration, search: Search) -> bool:
        plan = self.plan
        self.observer.working("proposing", None)
        winner = search.run(plan.candidates, plan.attempts, f"{plan.seed}:{len(self.iterations)}")
        if winner:
            self._log(
                scorer,
                parent,
                winner.proposal.prompt,
                failures_read=winner.failures_read,
                proposer_request=winner.request,
                agent_rationale=winner.proposal.rationale,
                edit_summary=winner.proposal.summary,
                rejected_proposals=search.rejections,
            )
        return winner is not None

    def _search(self, scorer: Scorer, parent: Iteration) -> Search:
        plan, steps = self.plan, self.iterations
        assert parent.predictions
        answers = parent.predictions["A"][plan.axis]
        truth = [row.labels[plan.axis] for row in plan.rows["A"]]
        on_a = [step.scores["A"].macro_f1 for step in steps]
        edits = [
            EarlierEdit(step.edit_summary or "", on_a[step.iteration] - on_a[step.parent or 0])
            for step in steps[1:]
        ]
        confusions = derived.confusion_stats(truth, answers)
        briefing = Feedback(
            parent.prompt, plan.axis, plan.labels, [], confusions, plan.constraints, edits
        )
        raced = [r.prompt for step in steps for r in step.rejected_proposals if r.stage == "race"]
        tried = {step.prompt for step in steps} | set(filter(None, raced))
        race = Race(scorer, plan.rows["A"], plan.axis)
        return Search(
            self.proposer, self._guards, race, briefing, answers, tried, plan.feedback_rows
        )

    @cached_property
    def _guards(self) -> Guards:
        return Guards.of(self.plan.metadata, self.plan.constraints)

    def _log(self, scorer: Scorer, parent: Iteration | None, prompt: str, **story: Any) -> None:
        predictions = self._predict(scorer, prompt)
        record = build_iteration(
            self.plan.metadata,
            len(self.iterations),
            parent,
            prompt,
            predictions,
            seconds=round(time.monotonic() - self._started, 3),
            row_evaluations=scorer.row_evaluations,
            **self.ledger.round_fields(),
            **story,
        )
        signal = self._done_signal([*self.iterations, record])
        record = record.model_copy(update={"done_signal": signal})
        self.journal.append(record)
        self.iterations.append(record)
        self.observer.scored(record)

    def _predict(self, scorer: Scorer, prompt: str) -> dict[Split, AxisAnswers]:
        plan = self.plan
        # One pass over all three splits keeps every worker busy.
        answers = iter(scorer.answers(prompt, plan.texts, f"scoring {len(self.iterations)}"))
        by_split = {split: [next(answers) for _ in rows] for split, rows in plan.rows.items()}
        return {
            split: {axis: [answer[axis] for answer in given] for axis in plan.labels}
            for split, given in by_split.items()
        }

    def _done_signal(self, iterations: Sequence[Iteration]) -> DoneSignal | None:
        return stop.done_signal(
            standings(iterations),
            target=self.plan.metadata.target,
            plateau=self.plan.metadata.plateau,
            budgets=self.budgets,
            tokens_spent=iterations[-1].tokens_spent or 0,
            cost=total_cost(iterations),
        )

    def _finish(
        self,
        signal: DoneSignal,
        detail: str | None = None,
        rejections: Sequence[Rejection] = (),
        shortfall: float | None = None,
    ) -> None:
        steps = self.iterations
        tried = sum(1 + len(step.rejected_proposals) for step in steps[1:]) + len(rejections)
        summary = build_summary(
            steps,
            best_iteration(standings(steps)),
            signal,
            stop_detail=detail,
            shortfall=shortfall,
            proposals_tried=tried,
            rejected_proposals=rejections,
            **self.ledger.total_fields(),
        )
        self.journal.append(summary)
