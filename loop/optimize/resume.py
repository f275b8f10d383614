"""Takes up a run from its log: the log's rows, the log's settings, and new limits if given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.logged import logged_model, require_known_request, trusted
from loop.inference.session import Session
from loop.models.model import Model
from loop.models.resolution import ModelSpec
from loop.optimize.plan import RunPlan, require_own_log
from loop.optimize.proposers import Proposal
from loop.optimize.proposers.sources import ProposerSource, ProposerSpec, resolve_proposer
from loop.optimize.runner import Start, open_run
from loop.optimize.settings import Changeable
from loop.runlog.assemble import now
from loop.runlog.decisions import total_cost
from loop.runlog.items import Item
from loop.runlog.journal import Journal
from loop.runlog.reader import RunLog
from loop.runlog.records import AnyRecord, RunMetadata, RunResumed

# A function's code does not show the values that it closes over, so it is asked about some rows.
_PROBED_ROWS = 24
_CHANGED_SHARE = 1 / 8

_HOW_TO_VOUCH = "If it is the same classifier, say so with --same-classifier (same_classifier=True)"


@dataclass(frozen=True)
class Resumption:
    model: ModelSpec | None = None
    proposer: ProposerSpec | None = None
    same_classifier: bool = False
    """The user's word that a function that has changed still classifies as it did."""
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
    model = logged_model(metadata, given.model)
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
    spec = given or trusted(metadata.run_id, "proposer", metadata.proposer or "")
    proposer = resolve_proposer(spec, model, metadata.prices)
    route = metadata.proposer_route or "model"
    if proposer.route != route or (route == "model" and proposer.name != metadata.proposer):
        raise LoopError(f"this run's proposer is {metadata.proposer}, and cannot change")
    return proposer


def _require_same_answers(plan: RunPlan, log: RunLog, session: Session) -> None:
    """A row counts as changed only if it differs twice, since a model's answers may waver."""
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
