"""This module opens a run, new or resumed, and drives it until it stops or waits.

A resumed run takes its rows and settings from its log. Only its limits may change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.logged import (
    logged_model,
    program_of,
    remember_programs,
    require_known_request,
    resolve_logged_name,
)
from loop.inference.session import Session
from loop.models.model import Model
from loop.models.resolution import ModelSpec
from loop.optimize.engine import Engine
from loop.optimize.feedback import Proposal
from loop.optimize.plan import RunPlan, require_own_log
from loop.optimize.proposers.sources import (
    ProposerContext,
    ProposerSource,
    ProposerSpec,
    resolve_proposer,
)
from loop.optimize.rounds import run_trial
from loop.optimize.settings import Changeable
from loop.optimize.spending import Ledger, forecast, require_room
from loop.optimize.status import RunCallbacks
from loop.runlog.decisions import total_cost
from loop.runlog.derived import now
from loop.runlog.journal import Journal
from loop.runlog.reader import R, RunLog
from loop.runlog.records import (
    AnyRecord,
    Item,
    Iteration,
    OutsideProposal,
    Probe,
    RunMetadata,
    RunResumed,
    RunSummary,
    Trial,
)
from loop.waiting import begin_waiting, end_waiting

# A function's code does not show the values that it closes over, so it is asked about some rows.
_PROBED_ROWS = 24
_CHANGED_SHARE = 1 / 8

_HOW_TO_VOUCH = "If it is the same classifier, say so with --same-classifier (same_classifier=True)"


@dataclass(frozen=True)
class Start:
    """A run starts from this. A new one has no earlier log."""

    earlier: RunLog | None = None
    additions: Sequence[AnyRecord] = ()
    """These records are appended to the earlier log before the work begins."""
    check: Callable[[Session], None] | None = None
    """This raises if the classifier is not the one that the log began with."""
    data_files: Sequence[Path] = ()
    trial: Proposal | None = None
    """An agent wants this prompt tried on A, in place of any other work."""

    def every(self, kind: type[R]) -> list[R]:
        added = [record for record in self.additions if isinstance(record, kind)]
        return (self.earlier.every(kind) if self.earlier else []) + added


def open_run(
    path: Path, plan: RunPlan, settings: Changeable, callbacks: Callbacks, start: Start
) -> None:
    """Drives the run. Nothing is written until the models have opened."""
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
        probes = start.every(Probe)
        ledger = Ledger(plan, session, stops[-1] if stops else None, [*start.every(Trial), *probes])
        with journal:
            _begin_writing(journal, plan, start, callbacks)
            steps = list(start.earlier.iterations) if start.earlier else []
            for step in () if plan.is_blind else steps:
                run_callbacks.scored(step, steps[0])
            if start.trial:
                ledger.begin_round(steps)
                journal.append(run_trial(start.trial, plan, steps, probes, session))
                return
            engine = Engine(
                plan, budgets, session, proposer, ledger, journal, run_callbacks, steps, probes
            )
            if engine.run() and plan.is_blind:
                end_waiting(path)


def _begin_writing(journal: Journal, plan: RunPlan, start: Start, callbacks: Callbacks) -> None:
    if not start.earlier:
        journal.require_new()
    # First, so that a kill leaves no log that is unguarded or cannot be resumed.
    programs = {"model": program_of(plan.model), "proposer": plan.proposer.program}
    remember_programs(plan.metadata.run_id, programs)
    if plan.is_blind:
        begin_waiting(journal.path, start.data_files)
    journal.begin(plan.metadata, start.earlier, callbacks)
    for record in start.additions:
        journal.append(record)
    callbacks.tell("writing", log=journal.path)


@dataclass(frozen=True)
class Resumption:
    """The user gave this to `resume` or `tell`."""

    model: ModelSpec | None = None
    proposer: ProposerSpec | None = None
    same_classifier: bool = False
    """The user says that a function whose code has changed still classifies as it did."""
    changes: dict[str, Any] = field(default_factory=dict)
    told: Sequence[AnyRecord] = ()
    trial: Proposal | None = None


def resume_run(log: RunLog, given: Resumption, callbacks: Callbacks) -> None:
    metadata = log.metadata
    require_own_log(metadata)
    settings = _settings(log, given.changes)
    changed = any(getattr(log.budgets, name) != value for name, value in settings.budgets)
    if reason := _nothing_to_do(log, given, changed):
        with Journal(log.path) as journal:
            journal.repair(log, callbacks)
        return callbacks.notice(reason)
    model = logged_model(log, given.model)
    plan = RunPlan(metadata, model, _logged_proposer(metadata, model, given.proposer))
    if log.iterations:
        require_known_request(log, model)
    is_other = log.fingerprint not in (None, model.fingerprint)
    is_other |= log.fingerprint is None and model.name != metadata.model
    if is_other and not given.same_classifier:
        raise LoopError(
            f"{model.name} is not the classifier that this run began with, so its scores could "
            f"not be compared. {_HOW_TO_VOUCH}"
        )
    additions = list(given.told)
    if changed or is_other:
        vouched = model.fingerprint if is_other else None
        additions.append(RunResumed(**dict(settings.budgets), timestamp=now(), fingerprint=vouched))
    is_probed = callable(given.model) and not given.same_classifier
    check = partial(_require_same_answers, plan, log) if is_probed else None
    return open_run(
        log.path, plan, settings, callbacks, Start(log, additions, check, trial=given.trial)
    )


def _nothing_to_do(log: RunLog, given: Resumption, changed: bool) -> str | None:
    if log.summary and log.summary.model_changed:
        return "the model changed during this run; `loop run --from` goes on from its best prompt"
    if log.summary and not (changed and log.summary.done_signal.startswith("budget_")):
        return "this run has finished; only a larger budget continues a budget stop"
    if log.waiting_request and not (changed or given.told or given.trial):
        return "this run is waiting for a proposal"
    return None


def _settings(log: RunLog, changes: dict[str, Any]) -> Changeable:
    if fixed := changes.keys() - (Changeable.model_fields.keys() - {"batch"}):
        raise LoopError(f"a resumed run cannot change its {', '.join(sorted(fixed))}")
    logged = {
        "max_iterations": log.budgets.iteration_cap,
        "token_budget": log.budgets.token_budget,
        "cost_budget": log.budgets.cost_budget,
        "batch": log.metadata.batch,
        "concurrency": log.metadata.concurrency,
    }
    settings = Changeable.parse(**logged | {k: v for k, v in changes.items() if v is not None})
    if "token_budget" not in settings.model_fields_set:  # A run that pays nothing has none.
        settings = settings.model_copy(update={"token_budget": None})
    if settings.cost_budget is not None and None in log.metadata.prices.values():
        raise LoopError("this run began with an unknown price, so a cost budget cannot be kept")
    steps = log.iterations
    used = {
        "--max-iterations": (settings.max_iterations, len(steps) - 1),
        "--token-budget": (settings.token_budget, steps[-1].tokens_spent if steps else 0),
        "--cost-budget": (settings.cost_budget, total_cost(steps)),
    }
    for flag, (limit, spent) in used.items():
        if limit is not None and spent is not None and limit < spent:
            raise LoopError(f"{flag} is the run's total, and the run has already used {spent:,}")
    return settings


def _logged_proposer(
    metadata: RunMetadata, model: Model, given: ProposerSpec | None
) -> ProposerSource:
    spec = given or resolve_logged_name(metadata.run_id, "proposer", metadata.proposer or "")
    proposer = resolve_proposer(spec, model, metadata.prices)
    route = metadata.proposer_route or "model"
    if proposer.route != route or (route == "model" and proposer.name != metadata.proposer):
        raise LoopError(f"this run's proposer is {metadata.proposer}, and cannot change")
    return proposer


def _require_same_answers(plan: RunPlan, log: RunLog, session: Session) -> None:
    """Asks a function about some rows of the baseline. A row has changed if it differs twice."""
    if not (log.iterations and (predictions := log.iterations[0].predictions)):
        return
    axis, rows = plan.axis.name, plan.rows["A"][:_PROBED_ROWS]
    differing = dict(zip(map(Item.of, rows), predictions["A"][axis], strict=False))
    for _ in range(2):
        answers = session.predict(
            plan.predictor(*plan.baseline, log.iterations[0].calibration), list(differing)
        )
        pairs = zip(differing.items(), answers, strict=True)
        differing = {item: then for (item, then), answer in pairs if answer.labels[axis] != then}
    if len(differing) >= len(rows) * _CHANGED_SHARE:
        raise LoopError(
            f"{plan.model.name} answers {len(differing)} of {len(rows)} rows differently from the "
            f"classifier that this run began with. {_HOW_TO_VOUCH}"
        )
