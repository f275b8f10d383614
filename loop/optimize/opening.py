"""Opens a run, new or resumed, and drives it until it stops or waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks
from loop.models.budget import Meter
from loop.models.classifier import Classifier
from loop.models.model import Connections
from loop.optimize.callbacks import RunCallbacks
from loop.optimize.engine import Engine
from loop.optimize.forecast import forecast, require_room
from loop.optimize.ledger import Ledger
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.sources import ProposerContext
from loop.optimize.reopening import remember_programs
from loop.optimize.sent_request import classifier_and_journal
from loop.optimize.settings import Changeable
from loop.runlog.journal import Journal
from loop.runlog.lines import LogFile
from loop.runlog.reader import R, RunLog
from loop.runlog.records import AnyRecord, OutsideProposal, RunSummary
from loop.waiting import begin_waiting, end_waiting


@dataclass(frozen=True)
class Start:
    """What a run starts from. A new one has no earlier log."""

    earlier: RunLog | None = None
    additions: Sequence[AnyRecord] = ()
    """Appended to the earlier log before the work begins."""
    check: Callable[[Classifier], None] | None = None
    """Raises if the classifier is not the one that the log began with."""
    data_files: Sequence[Path] = ()

    def every(self, kind: type[R]) -> list[R]:
        added = [record for record in self.additions if isinstance(record, kind)]
        return (self.earlier.every(kind) if self.earlier else []) + added


def open_run(
    path: Path, plan: RunPlan, settings: Changeable, callbacks: Callbacks, start: Start
) -> None:
    """Nothing is written until the models have opened."""
    announcer, budgets = RunCallbacks(plan, callbacks), settings.budgets
    expected = None if start.earlier else forecast(plan)
    announcer.planned(expected, is_new=not start.earlier)
    require_room(expected, budgets)
    meter = Meter(budgets.token_budget, budgets.cost_budget)
    runtime = settings.concurrency, settings.retries, bool(plan.metadata.batch)
    with Connections(meter, announcer.callbacks, *runtime) as connections:
        classifier, journal = classifier_and_journal(plan, connections, path)
        if start.check:
            start.check(classifier)
        told, stops = start.every(OutsideProposal), start.every(RunSummary)
        context = ProposerContext(connections, settings.proposer_timeout, told, journal.append)
        proposer = plan.proposer.open(context)
        ledger = Ledger(plan, connections, stops[-1] if stops else None)
        with journal:
            _begin_writing(journal, plan, start, callbacks)
            steps = list(start.earlier.iterations) if start.earlier else []
            for step in () if plan.is_blind else steps:
                announcer.scored(step)
            engine = Engine(plan, budgets, classifier, proposer, ledger, journal, announcer, steps)
            if engine.run() and plan.is_blind:
                end_waiting(path)


def repair(journal: Journal, log: LogFile, callbacks: Callbacks) -> None:
    """Makes the file end where the log that was read ends."""
    if journal.path.stat().st_size != log.file_bytes:
        raise LoopError(f"another process is writing {journal.path}")
    if log.torn_line:
        callbacks.notice(f"cut off line {log.torn_line} of {log.path}, which was left unfinished")
    journal.repair(log.whole_bytes)


def _begin_writing(journal: Journal, plan: RunPlan, start: Start, callbacks: Callbacks) -> None:
    if start.earlier:
        repair(journal, start.earlier, callbacks)
    else:
        journal.create(plan.metadata)
    for record in start.additions:
        journal.append(record)
    remember_programs(plan)
    if plan.is_blind:
        begin_waiting(journal.path, start.data_files)
    callbacks.tell("writing", log=journal.path)
