"""Scores one saved output against a file of assertions.

The functions that call a model or an adapter.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from os import fspath
from pathlib import Path
from typing import Any, Literal

from loop.errors import LoopError
from loop.evals.assertions import (
    MAX_OUTPUT_BYTES,
    AssertionResult,
    Judge,
    JudgeQuestion,
    Sample,
    apply_assertion,
)
from loop.evals.ci_files import CiFiles
from loop.evals.inputs.documents import read_document, read_text, to_json
from loop.evals.inputs.resolve import Overrides, misread_assertion
from loop.evals.inputs.specs import Open
from loop.evals.inputs.syntax import refuse
from loop.evals.results import (
    EvalResult,
    ModelComparison,
    StrPath,
    model_names,
    reporting_to,
    starting_at,
    under,
)
from loop.evals.runner import (
    COMPARISON_FILE,
    PreparedEval,
    claimed,
    fresh_folder,
    prepare_eval,
    refuse_hopeless,
    run_each_model,
    run_eval,
)
from loop.events import Callbacks, OnEvent
from loop.outputs import write_file
from loop.results import Result


def score_files(
    output: Path,
    assertions: Path,
    measurements: Path | None,
    judge: str | None,
    callbacks: Callbacks,
) -> list[AssertionResult]:
    text, listed = read_text(output, MAX_OUTPUT_BYTES), read_document(assertions)
    if not isinstance(listed.value, list):
        raise listed.error("must be a list of assertions")
    refuse([problem for _, each in listed.children() for problem in misread_assertion(each)])
    measured = dict(read_document(measurements).parse(Open)) if measurements else {}
    asked = _model_judge(judge, callbacks) if judge else None
    sample = Sample(text, measured.get("latency"), measured.get("cost"), asked)
    callbacks.working("assertions", len(listed.value))
    results = []
    for assertion in listed.value:
        callbacks.check()
        results.append(apply_assertion(assertion, sample))
        callbacks.advance(1)
    return results


def _model_judge(name: str, callbacks: Callbacks) -> Judge:
    from loop.evals.builtin.scorers import is_readable, judge_request, judge_score
    from loop.inference.session import Session
    from loop.models.messages import Reply
    from loop.models.model import LanguageModel
    from loop.models.resolution import resolve_model

    if not isinstance(model := resolve_model(name), LanguageModel):
        raise LoopError(f"--judge needs a language model, which {name} is not")

    def score_of(_: int, reply: Reply) -> object:
        return judge_score(reply)

    def judge(question: JudgeQuestion) -> object:
        with Session(callbacks=callbacks) as session:
            client, request = session.client(model), judge_request(question)
            return judge_score(*client.complete([request], usable=is_readable, reading=score_of))

    return judge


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
