"""Plans a new run, and starts it."""

import re
import uuid
from datetime import datetime
from itertools import count
from pathlib import Path

from loop.classifiers import UserFunction
from loop.errors import LoopError
from loop.models.budget import Meter
from loop.models.client import require_price
from loop.models.prices import price_of
from loop.models.registry import full_name, is_local
from loop.optimize import settings as defaults
from loop.optimize.engine import Engine
from loop.optimize.equipment import Equipment, function_name, model_note
from loop.optimize.forecast import forecast
from loop.optimize.observer import Observer
from loop.optimize.plan import Plan
from loop.optimize.settings import Settings
from loop.runlog.assemble import now
from loop.runlog.derived import split_hash
from loop.runlog.journal import Journal
from loop.runlog.records import RunMetadata
from loop.task.load import Task


def plan_run(task: Task, model: str | UserFunction, proposer: str | None, s: Settings) -> Plan:
    name = function_name(model) if callable(model) else full_name(model)
    proposer = full_name(proposer or ("local" if callable(model) else name))
    prices = {each: price_of(each) for each in (name, proposer)}
    if s.cost_budget is not None:
        for each, price in prices.items():
            require_price(each, price)
    if s.batch and not name.startswith("anthropic:"):
        raise LoopError("--batch uses Message Batches, so it needs an anthropic model")
    spec, labels = task.spec, len(task.spec.axes[task.spec.primary_axis].labels)
    cap = s.max_prompt_chars or defaults.default_prompt_cap(task.prompt, labels)
    search = (
        defaults.LOCAL_SEARCH if is_local(name) and is_local(proposer) else defaults.PAID_SEARCH
    )
    metadata = RunMetadata(
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=spec.name,
        model=name,
        proposer=proposer,
        model_note=model_note(name, proposer),
        test_note=spec.data.test_note,
        credit=spec.data.credit,
        notices=task.notices,
        iteration_cap=s.max_iterations,
        policy=s.policy or search.policy,
        candidates=s.candidates or search.candidates,
        proposal_attempts=defaults.PROPOSAL_ATTEMPTS,
        feedback_rows=defaults.default_feedback_rows(labels),
        max_prompt_chars=cap,
        prices=prices,
        split_hashes={split: split_hash(rows) for split, rows in task.rows.items()},
        start_prompt=task.prompt,
        axes=spec.logged_axes,
        rows=task.rows,
        seed=s.seed,
        target=s.target,
        plateau=s.plateau,
        token_budget=s.token_budget,
        cost_budget=s.cost_budget,
        concurrency=s.concurrency,
        batch=s.batch,
    )
    return Plan.of(metadata)


def start_run(
    plan: Plan,
    settings: Settings,
    out: Path | None,
    function: UserFunction | None,
    observer: Observer,
) -> Path:
    metadata, expected = plan.metadata, forecast(plan)
    observer.planned(metadata, expected)
    if expected and expected.iterations_fit < min(1, settings.max_iterations):
        tokens = expected.baseline.tokens + expected.iteration.tokens
        raise LoopError(
            f"no iteration fits the budget: the baseline and one edit need at least {tokens:,} "
            "tokens, and room to reserve each call's worst case. "
            "Raise --token-budget or --cost-budget. Nothing was spent"
        )
    path = out or _unused_path(metadata.task or "run")
    meter = Meter(metadata.token_budget, metadata.cost_budget)
    with Equipment(settings, metadata.prices, meter) as equipment:
        classifier = equipment.classifier(metadata.model, plan.labels, function)
        proposer = equipment.proposer(plan.proposer)
        ledger = equipment.ledger(plan.run_id)
        with Journal(path) as journal:
            journal.create(metadata)
            observer.writing(path)
            Engine(plan, metadata, classifier, proposer, ledger, journal, observer, []).run()
    return path


def _unused_path(task_name: str) -> Path:
    stem = re.sub(r"\W+", "-", task_name).strip("-")[:60] or "run"
    stem += f"-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path("runs", f"{stem}{f'-{n}' * (n > 1)}.jsonl") for n in count(1))
    return next(path for path in paths if not path.exists())
