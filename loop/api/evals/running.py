"""The functions that call a model or an adapter."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from os import fspath
from pathlib import Path
from typing import Any, Literal

from loop.api.evals.calling import StrPath, model_names, reporting_to, starting_at, under
from loop.api.evals.verdicts import EvalResult, ModelComparison
from loop.events import Callbacks, OnEvent
from loop.guard.evals.inputs.documents import to_json
from loop.guard.evals.inputs.resolve import Overrides
from loop.guard.evals.reports.files import CiFiles
from loop.guard.evals.running.each_model import run_each_model
from loop.guard.evals.running.folders import COMPARISON_FILE, claimed, fresh_folder
from loop.guard.evals.running.preparation import PreparedEval, prepare_eval
from loop.guard.evals.running.runner import refuse_hopeless, run_eval
from loop.guard.evals.running.scoring import score_files
from loop.outputs import write_file
from loop.results import Result


@dataclass(frozen=True)
class AssertionScores(Result):
    status: Literal["pass", "fail", "error"]
    rows: list[dict[str, Any]]
    """The protocol's row for each assertion."""
    errors: list[str]


def evaluate(
    suite: StrPath,
    *,
    adapter: StrPath | None = None,
    models: str | Sequence[str] = (),
    output_dir: StrPath | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    judge: str | None = None,
    concurrency: int | None = None,
    keep_requests: bool = False,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """Runs a suite, given by its path, file name or id, and applies its thresholds."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        overrides = Overrides(
            model_names(models), trials, timeout, judge, adapter, concurrency, keep_requests
        )
        prepared = prepare_eval("suites", fspath(suite), here, overrides, callbacks)
        return _run(prepared, under(here, output_dir), files, callbacks)


def quick_eval(
    file: StrPath,
    *,
    adapter: StrPath | None = None,
    models: str | Sequence[str] = (),
    output_dir: StrPath | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    judge: str | None = None,
    concurrency: int | None = None,
    keep_requests: bool = False,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """Runs a file that holds a prompt, cases and assertions."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        overrides = Overrides(
            model_names(models), trials, timeout, judge, adapter, concurrency, keep_requests
        )
        prepared = prepare_eval("evals", fspath(file), here, overrides, callbacks)
        return _run(prepared, under(here, output_dir), files, callbacks)


def compare_models(
    suite: StrPath,
    *,
    adapter: StrPath | None = None,
    models: str | Sequence[str] = (),
    output_dir: StrPath | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> ModelComparison:
    """Runs a suite on each model in turn, under one budget, and writes comparison.json."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here):
        overrides = Overrides(model_names(models), adapter=adapter)
        prepared = prepare_eval("suites", fspath(suite), here, overrides, callbacks)
        refuse_hopeless(prepared, callbacks)
        folder = under(here, output_dir) or fresh_folder(prepared.project, "comparison")
        with claimed(folder, prepared.project, callbacks):
            comparison = ModelComparison.of(run_each_model(prepared, folder, callbacks), folder)
            write_file(folder / COMPARISON_FILE, to_json(comparison.to_dict()))
        return comparison


def score(
    output: StrPath,
    assertions: StrPath,
    measurements: StrPath | None = None,
    *,
    judge: str | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> AssertionScores:
    """Scores the output in one file against the assertions in another."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    results = score_files(
        here / output, here / assertions, under(here, measurements), judge, callbacks
    )
    rows = [result.row for result in results]
    errors = [
        f"assertion {position}: {result.error}"
        for position, result in enumerate(results, 1)
        if result.error
    ]
    if errors or not results:
        return AssertionScores("error", rows, errors or [f"{assertions} has no assertions"])
    return AssertionScores("pass" if all(each.passed for each in results) else "fail", rows, [])


def _run(
    prepared: PreparedEval, folder: Path | None, files: CiFiles, callbacks: Callbacks
) -> EvalResult:
    refuse_hopeless(prepared, callbacks)
    run = run_eval(prepared, folder, callbacks)
    files.write_verdict(run)
    return EvalResult.of(run)
