"""The engine scores the baseline, and then revises and scores again until a stop rule fires."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from loop.errors import LoopError
from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.models.budget import BudgetReached
from loop.models.messages import Finish
from loop.optimize.feedback import Proposer
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.sources import AwaitingProposal
from loop.optimize.rounds import briefing_on, run_probe, search_from
from loop.optimize.scoring import RoundScorer
from loop.optimize.search import Search
from loop.optimize.spending import Ledger
from loop.optimize.status import RunCallbacks
from loop.reports.calibration import with_abstention
from loop.runlog.decisions import (
    DoneSignal,
    best_iteration,
    done_signal,
    next_parent,
    validation_scores,
)
from loop.runlog.derived import (
    build_held_out,
    build_iteration,
    build_summary,
    truth_of,
    with_held_out,
)
from loop.runlog.journal import Journal
from loop.runlog.records import (
    Budgets,
    HeldOutPass,
    Item,
    Iteration,
    Probe,
    ProposalRequest,
    Rejection,
    Row,
    RunSummary,
    Split,
)
from loop.runlog.schedule import rows_to_probe, tie_break_of

# These change what a call costs, and not what the model reads.
_CACHE_HINTS = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options")


def require_same_form(baseline: Predictor, session: Session, steps: Sequence[Iteration]) -> None:
    """Keeps two forms of request out of one verdict, as when a server begins to need a fallback."""
    if not (steps and steps[0].request):
        return
    today = session.request_body(baseline)
    if _without_hints(today) != _without_hints(steps[0].request):
        raise LoopError(
            f"{baseline.model.name} is now sent another form of request than the baseline was, so "
            "their scores could not be compared. Go on from the best prompt so far, with "
            "`loop run --from LOG`"
        )


def _require_same_reading(plan: RunPlan, baseline: Iteration) -> None:
    """Before format 4, fewer replies were read. An edit must not get the credit for the others."""
    if plan.metadata.format_version >= 4:
        return
    causes = {each.id: each.cause for each in baseline.unanswered if each.split == "A"}
    for row, reply in zip(plan.metadata.scored_rows["A"], baseline.replies, strict=False):
        cause, lines = causes.get(row.id), (reply or "").strip().split("\n")
        # Earlier lines may hold the model's thinking, or its reply in the other order.
        if cause != "outside_labels" and (cause != "truncated" or len(lines) > 1):
            continue
        finish: Finish = "truncated" if cause == "truncated" else "complete"
        if plan.template.read(lines[-1], finish, row.text).label is not None:
            raise LoopError(
                "this version reads replies that the run counted as no answer, so new scores "
                "could not be compared with the baseline's. Go on from the best prompt so far, "
                "with `loop run --from LOG`"
            )


def _without_hints(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_hints(v) for k, v in value.items() if k not in _CACHE_HINTS}
    return [*map(_without_hints, value)] if isinstance(value, list) else value


@dataclass
class Engine:
    plan: RunPlan
    budgets: Budgets
    session: Session
    proposer: Proposer
    ledger: Ledger
    journal: Journal
    callbacks: RunCallbacks
    iterations: list[Iteration]
    probes: list[Probe]

    def run(self) -> RunSummary | None:
        """Returns the summary, or `None` if the run now waits for an agent's proposal."""
        metadata, steps = self.plan.metadata, self.iterations
        if not steps:
            self._begin_round()
            self._score(None, self.plan.baseline)
        while not (signal := done_signal(metadata, steps, self.budgets)):
            self._begin_round()
            parent = steps[next_parent(metadata, steps)]
            try:
                self._find_failures(parent)
            except BudgetReached as budget:
                return self._finish(budget.signal, str(budget), (), self.ledger.shortfall(budget))
            cap = self.budgets.iteration_cap
            briefing = briefing_on(parent, steps, self.plan, cap, self.probes)
            search = search_from(
                briefing, parent, steps, self.plan, self.proposer, self._guards, self._scorer
            )
            if not search.briefing.wrong:
                return self._finish("proposer_failed", "A has no failures left to read")
            try:
                if not self._revise(parent, search):
                    detail = f"no usable proposal; the last: {search.rejections[-1].reason}"
                    return self._finish("proposer_failed", detail, search.rejections)
            except BudgetReached as budget:
                shortfall = self.ledger.shortfall(budget)
                return self._finish(budget.signal, str(budget), search.rejections, shortfall)
            except AwaitingProposal as waiting:
                self._wait(waiting.request, search.rejections)
                return None
        self._begin_round()
        return self._finish(signal)

    @cached_property
    def _guards(self) -> Guards:
        return Guards.of(self.plan.metadata)

    def _begin_round(self) -> None:
        self._started = time.monotonic()
        self._scorer = RoundScorer(self.plan, self.session)
        self.ledger.begin_round(self.iterations)

    def _find_failures(self, parent: Iteration) -> None:
        """Has the parent answer more of A, if it has too few failures that are news."""
        steps = self.iterations
        self.ledger.keep_room_for_verdict(steps, PromptVersion.of(parent))
        while rows := rows_to_probe(self.plan.metadata, steps, self.probes):
            probe = run_probe(rows, parent, len(steps), self.plan, self.session)
            self.journal.append(probe)
            self.probes.append(probe)

    def _revise(self, parent: Iteration, search: Search) -> bool:
        metadata = self.plan.metadata
        self.session.callbacks.working("proposing")
        salt = f"{metadata.seed}:{len(self.iterations)}"
        if winner := search.run(self.plan.candidates, metadata.proposal_attempts or 1, salt):
            self.ledger.keep_room_for_verdict(self.iterations, winner.version)
            self._score(
                parent,
                winner.version,
                failures_read=winner.failures_read,
                rows_listed=winner.rows_listed,
                proposer_request=winner.request,
                agent_rationale=winner.proposal.rationale,
                edit_summary=winner.proposal.summary,
                rejected_proposals=search.rejections,
            )
        return winner is not None

    def _score(self, parent: Iteration | None, version: PromptVersion, **story: Any) -> None:
        plan, number = self.plan, len(self.iterations)
        if self.iterations:
            _require_same_reading(plan, self.iterations[0])
        purpose = f"scoring {number}"
        dropped = self._scorer.drop(version, self.iterations, purpose) if parent else None
        splits: list[Split] = ["A"] if dropped else plan.splits_of(number)
        scored = self._scorer.score(version, {split: plan.rows[split] for split in splits}, purpose)
        probed = sum(len(probe.ids) for probe in self.probes if probe.iteration == number)
        require_same_form(plan.predictor(*plan.baseline), self.session, self.iterations)
        record = build_iteration(
            plan.metadata,
            number,
            parent,
            version.prompt,
            scored.answers,
            examples=list(version.examples),
            dropped=dropped,
            request=self.session.request_body(plan.predictor(*version)),
            **scored.fields("probabilities", "calibration", "replies"),
            notices=self.session.take_notices(),
            seconds=round(time.monotonic() - self._started, 3),
            row_evaluations=self._scorer.row_evaluations + probed,
            **dict(self.session.take_provenance(plan.model)),
            **self.ledger.round_fields(),
            **story,
        )
        record = with_abstention(plan.metadata, record)
        record = record.model_copy(update={"tie_break": tie_break_of(plan.metadata, record)})
        signal = done_signal(plan.metadata, [*self.iterations, record], self.budgets)
        record = record.model_copy(update={"done_signal": signal})
        self.journal.append(record)
        self.iterations.append(record)
        self.callbacks.scored(record, self.iterations[0])

    def _wait(self, request: str, rejections: Sequence[Rejection]) -> None:
        rejected = rejections[-1].reason if rejections else None
        number = len(self.iterations)
        self.journal.append(ProposalRequest(iteration=number, request=request, rejected=rejected))

    def _finish(
        self,
        signal: DoneSignal,
        detail: str | None = None,
        rejections: Sequence[Rejection] = (),
        shortfall: float | None = None,
    ) -> RunSummary:
        steps = self.iterations
        tried = sum(1 + len(step.rejected_proposals) for step in steps[1:]) + len(rejections)
        winner = steps[best_iteration(validation_scores(steps))]
        self.ledger.release_room()
        on_c = self._held_out(winner)
        summary = build_summary(
            steps,
            signal,
            on_c,
            metadata=self.plan.metadata,
            model_changed=self._model_change(with_held_out(winner, on_c)),
            notices=self.session.take_notices(),
            stop_detail=detail,
            shortfall=shortfall,
            proposals_tried=tried,
            rejected_proposals=rejections,
            **self.ledger.total_fields(),
        )
        self.journal.append(summary)
        return summary

    def _held_out(self, winner: Iteration) -> HeldOutPass | None:
        if "C" in winner.scores:
            return None
        scorer = RoundScorer(self.plan, self.session)
        rows: dict[Split, list[Row]] = {"C": self.plan.rows["C"]}
        version = PromptVersion.of(winner)
        on_c = scorer.score(version, rows, "scoring the winner on C", winner.calibration)
        return build_held_out(
            self.plan.metadata,
            on_c.answers["C"],
            probabilities=on_c.probabilities.get("C", []),
            **on_c.fields(),
            row_evaluations=scorer.row_evaluations,
            **dict(self.session.take_provenance(self.plan.model)),
        )

    def _model_change(self, winner: Iteration) -> str | None:
        plan, baseline = self.plan, self.iterations[0]
        before, after = ((s.predictions or {})["C"][plan.axis.name] for s in (baseline, winner))
        return self.session.model_change(
            plan.predictor(baseline.prompt, baseline.examples, baseline.calibration),
            plan.predictor(winner.prompt, winner.examples, winner.calibration),
            [*map(Item.of, plan.rows["C"])],
            (before, after),
            (plan.objective, truth_of(plan.rows["C"], plan.axis)),
        )
