"""The log of a run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from loop.runlog.assemble import with_held_out
from loop.runlog.decisions import best_of
from loop.runlog.dialects import NATIVE
from loop.runlog.log import Log
from loop.runlog.records import (
    AnyRecord,
    Budgets,
    Iteration,
    ProposalRequest,
    Provenance,
    RunMetadata,
    RunResumed,
    RunSummary,
    Trial,
)
from loop.runlog.shape import check_shape


@dataclass(frozen=True)
class RunLog(Log):
    kind = "run"
    record_types = get_args(AnyRecord)

    metadata: RunMetadata
    records: dict[int, AnyRecord]

    @staticmethod
    def check(record: AnyRecord, earlier: list[Any]) -> None:
        iterations = sum(isinstance(each, Iteration) for each in earlier)
        check_shape(record, earlier[0] if earlier else None, iterations)

    @cached_property
    def iterations(self) -> list[Iteration]:
        """A winner that was scored on C at the end has that score here, like any other."""
        steps = self.every(Iteration)
        for summary in self.every(RunSummary):
            best = summary.best_iteration
            steps[best] = with_held_out(steps[best], summary.held_out)
        return steps

    @property
    def best(self) -> int:
        """The iteration that is best on B so far, or that another optimizer chose. Needs one."""
        if self.summary and self.summary.winner_is_declared:
            return self.summary.best_iteration
        return best_of(self.iterations)

    @property
    def served_models(self) -> list[str]:
        """Those that the server named, in order."""
        names = (name for step in self._provenances for name in step.served_models)
        return list(dict.fromkeys(names))

    @property
    def replies_reused(self) -> int | None:
        counts = [s.replies_reused for s in self._provenances if s.replies_reused is not None]
        return sum(counts) if counts else None

    @property
    def _provenances(self) -> list[Provenance]:
        held_out = (summary.held_out for summary in self.every(RunSummary))
        return [*self.every(Iteration), *filter(None, held_out)]

    @property
    def fingerprint(self) -> str | None:
        """The classifier's, as it was last vouched for."""
        vouched = [record.fingerprint for record in self.every(RunResumed) if record.fingerprint]
        return vouched[-1] if vouched else self.metadata.fingerprint

    @property
    def waiting_request(self) -> ProposalRequest | None:
        last = next(r for r in reversed(self.records.values()) if not isinstance(r, Trial))
        return last if isinstance(last, ProposalRequest) else None

    @property
    def summary(self) -> RunSummary | None:
        """`None` while the run is unfinished."""
        last = next(reversed(self.records.values()))
        return last if isinstance(last, RunSummary) else None

    @property
    def budgets(self) -> Budgets:
        """The limits in force at the end of the log."""
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))

    @property
    def is_mock(self) -> bool:
        """Unversioned logs do not declare it, so a dry run is known by its traces."""
        if self.metadata.mock or self.dialect is NATIVE:
            return self.metadata.mock
        steps = self.iterations
        if any((step.agent_rationale or "").startswith("[dry-run]") for step in steps):
            return True
        # Only a baseline of settings is scored without a language model.
        paid = steps if self.dialect.subject == "prompt" else steps[1:]
        return bool(paid) and all(step.tokens_spent == 0 for step in paid)

    @property
    def has_predictions(self) -> bool:
        """For every split that an iteration was scored on."""
        scored = [step for step in self.iterations if step.scores]
        return bool(scored) and all(step.predictions for step in scored)
