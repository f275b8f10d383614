"""Takes up a run from its log: the log's rows, the log's settings, and new limits if given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from loop.classifiers import UserFunction
from loop.errors import LoopError
from loop.models.budget import Meter
from loop.optimize.engine import Engine
from loop.optimize.equipment import Equipment, function_name
from loop.optimize.observer import Observer
from loop.optimize.plan import Plan
from loop.optimize.settings import Settings, parse_settings
from loop.runlog.assemble import now, total_cost
from loop.runlog.journal import Journal
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import Budgets, RunResumed, RunSummary


def resume_run(
    path: Path,
    changes: dict[str, Any],
    function: UserFunction | None,
    observer: Observer,
    check: Callable[[RunLog], None],
) -> None:
    """`check` raises if the log is not what was written."""
    if not path.is_file():
        raise LoopError(f"there is no log at {path}")
    with Journal(path) as journal:
        log = read_log(path)
        plan, metadata = Plan.of(log.metadata), log.metadata
        check(log)
        if function and function_name(function) != metadata.model:
            raise LoopError(f"this run's classifier is {metadata.model}, and cannot change")
        settings = _settings(log, changes)
        budgets = _budgets(log, settings)
        changed = any(getattr(log.budgets, name) != value for name, value in budgets)
        if log.torn_line:
            observer.notice(f"cut off line {log.torn_line} of {path}, which was left unfinished")
        journal.repair(log.whole_bytes)
        if log.summary and not (changed and log.summary.done_signal.startswith("budget_")):
            observer.notice("this run has finished; only a larger budget continues a budget stop")
            return
        observer.planned(metadata, None)
        for iteration in log.iterations:
            observer.scored(iteration)
        meter = Meter(budgets.token_budget, budgets.cost_budget)
        with Equipment(settings, metadata.prices, meter) as equipment:
            classifier = equipment.classifier(metadata.model, plan.labels, function)
            proposer = equipment.proposer(plan.proposer)
            stops = [record for record in log.records.values() if isinstance(record, RunSummary)]
            ledger = equipment.ledger(plan.run_id, stops[-1] if stops else None)
            if changed:
                journal.append(RunResumed(**dict(budgets), timestamp=now()))
            observer.writing(path)
            Engine(
                plan, budgets, classifier, proposer, ledger, journal, observer, log.iterations
            ).run()


def _settings(log: RunLog, changes: dict[str, Any]) -> Settings:
    logged = {
        "max_iterations": log.budgets.iteration_cap,
        "token_budget": log.budgets.token_budget,
        "cost_budget": log.budgets.cost_budget,
        "concurrency": log.metadata.concurrency,
        "batch": log.metadata.batch,
    }
    return parse_settings(**logged | {k: v for k, v in changes.items() if v is not None})


def _budgets(log: RunLog, settings: Settings) -> Budgets:
    steps = log.iterations
    if settings.cost_budget is not None and None in log.metadata.prices.values():
        raise LoopError("this run began with an unknown price, so a cost budget cannot be kept")
    used = {
        "--max-iterations": (settings.max_iterations, len(steps) - 1),
        "--token-budget": (settings.token_budget, steps[-1].tokens_spent if steps else 0),
        "--cost-budget": (settings.cost_budget, total_cost(steps)),
    }
    for flag, (limit, spent) in used.items():
        if limit is not None and spent is not None and limit < spent:
            raise LoopError(f"{flag} is the run's total, and the run has already used {spent:,}")
    return Budgets(
        iteration_cap=settings.max_iterations,
        token_budget=settings.token_budget,
        cost_budget=settings.cost_budget,
    )
