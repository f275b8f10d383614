"""Runs a suite on each of its models in turn, within the suite's one budget."""

import time
from dataclasses import replace
from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.running.folders import model_folder
from loop.guard.evals.running.preparation import PreparedEval
from loop.guard.evals.running.runner import run_eval
from loop.present.numbers import dollars


def run_each_model(prepared: PreparedEval, folder: Path, callbacks: Callbacks) -> list[EvalRun]:
    """A model's run is in `model-N`, and its request holds what was left of the budgets."""
    budgets, started = prepared.request.suite.budgets, time.monotonic()
    left = budgets.model_dump(exclude_none=True)
    runs = []
    for number, model in enumerate(prepared.models, 1):
        run = run_eval(_alone(prepared, model, left), model_folder(folder, number), callbacks)
        runs.append(run)
        if "cost_budget" in run.failed_criteria:
            raise LoopError(
                f"with {model}, the comparison went over its cost budget of "
                f"{dollars(budgets.cost_budget)}"
            )
        if budgets.cost_budget is not None:
            left["cost_budget"] = max(0, left["cost_budget"] - (run.total_cost or 0))
        if budgets.time is not None:
            left["time"] = budgets.time - (time.monotonic() - started)
            if left["time"] <= 0:
                raise LoopError(
                    f"with {model}, the comparison went over its time budget of {budgets.time:g} s"
                )
    return runs


def _alone(prepared: PreparedEval, model: str, budgets: dict[str, float]) -> PreparedEval:
    suite = prepared.snapshot.suite | ({"budgets": {**budgets}} if budgets else {})
    return replace(prepared, models=[model], snapshot=replace(prepared.snapshot, suite=suite))
