"""Opens a run, new or resumed, and drives it until it stops or waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loop.events import Callbacks
from loop.inference.logged import program_of, remember
from loop.inference.session import Session
from loop.optimize.callbacks import RunCallbacks
from loop.optimize.engine import Engine
from loop.optimize.forecast import forecast, require_room
from loop.optimize.inspection import run_trial
from loop.optimize.ledger import Ledger
from loop.optimize.plan import RunPlan
from loop.optimize.proposers import Proposal
from loop.optimize.proposers.sources import ProposerContext
from loop.optimize.settings import Changeable
from loop.runlog.journal import Journal
from loop.runlog.log import R
from loop.runlog.reader import RunLog
from loop.runlog.records import AnyRecord, Iteration, OutsideProposal, RunSummary, Trial
from loop.waiting import begin_waiting, end_waiting


@dataclass(frozen=True)
class Start:
    """What a run starts from. A new one has no earlier log."""

    earlier: RunLog | None = None
    additions: Sequence[AnyRecord] = ()
    """Appended to the earlier log before the work begins."""
    check: Callable[[Session], None] | None = None
    """Raises if the classifier is not the one that the log began with."""
    data_files: Sequence[Path] = ()
    trial: Proposal | None = None
    """An agent's prompt to try on A, in place of any other work."""

    def every(self, kind: type[R]) -> list[R]:
        added = [record for record in self.additions if isinstance(record, kind)]
        return (self.earlier.every(kind) if self.earlier else []) + added


def open_run(
    path: Path, plan: RunPlan, settings: Changeable, callbacks: Callbacks, start: Start
) -> None:
    """Nothing is written until the models have opened."""
    run_callbacks = RunCallbacks(plan, callbacks)
    budgets = settings.budgets if start.earlier else plan.metadata
    limits = settings.model_copy(update={"token_budget": budgets.token_budget})
    expected = None if start.earlier else forecast(plan)
    run_callbacks.planned(expected, is_new=not start.earlier)
    require_room(expected, budgets)
    with Session(limits, callbacks, plan.metadata.run_id or "") as session:
        session.open(plan.predictor(*plan.baseline))
        logged = start.every(Iteration)
        session.expect(plan.model, (name for step in logged for name in step.served_models))
        if start.check:
            start.check(session)
        journal, told, stops = Journal(path), start.every(OutsideProposal), start.every(RunSummary)
        context = ProposerContext(session, settings.proposer_timeout, told, journal.append)
        proposer = plan.proposer.open(context)
        ledger = Ledger(plan, session, stops[-1] if stops else None, start.every(Trial))
        with journal:
            _begin_writing(journal, plan, start, callbacks)
            steps = list(start.earlier.iterations) if start.earlier else []
            for step in () if plan.is_blind else steps:
                run_callbacks.scored(step)
            if start.trial:
                ledger.begin_round(steps)
                journal.append(run_trial(start.trial, plan, steps, session))
                return
            engine = Engine(plan, budgets, session, proposer, ledger, journal, run_callbacks, steps)
            if engine.run() and plan.is_blind:
                end_waiting(path)


def _begin_writing(journal: Journal, plan: RunPlan, start: Start, callbacks: Callbacks) -> None:
    if not start.earlier:
        journal.require_new()
    # First, so that a kill leaves no log that is unguarded or cannot be resumed.
    programs = {"model": program_of(plan.model), "proposer": plan.proposer.program}
    remember(plan.metadata.run_id, programs)
    if plan.is_blind:
        begin_waiting(journal.path, start.data_files)
    journal.begin(plan.metadata, start.earlier, callbacks)
    for record in start.additions:
        journal.append(record)
    callbacks.tell("writing", log=journal.path)
