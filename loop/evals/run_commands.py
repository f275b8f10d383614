"""Holds the eval commands that call a model or an adapter, or score a saved output."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from os import fspath
from pathlib import Path
from typing import Annotated, Any, Literal

from loop.errors import LoopError
from loop.evals.assertions import (
    MAX_OUTPUT_BYTES,
    AssertionResult,
    Judge,
    JudgeQuestion,
    Sample,
    apply_assertion,
)
from loop.evals.inputs.documents import read_document, read_text, to_json
from loop.evals.inputs.resolve import Overrides, misread_assertion
from loop.evals.inputs.specs import Open
from loop.evals.inputs.syntax import refuse
from loop.evals.results import (
    Adapter,
    EvalResult,
    ModelComparison,
    Suite,
    model_names,
    reporting_to,
    starting_at,
    under,
)
from loop.evals.runner import (
    COMPARISON_FILE,
    claimed,
    fresh_folder,
    prepare_eval,
    refuse_hopeless,
    run_each_model,
    run_eval,
)
from loop.events import Callbacks, OnEvent
from loop.options import AnyPath, Argument, JunitFile, MarkdownFile, Option, takes
from loop.outputs import write_file
from loop.results import Result

Models = Annotated[str | Sequence[str], Option("The models to run, separated by spaces or commas.")]
OutputDir = Annotated[
    AnyPath | None, Option("An empty folder. By default, a new one in promptops/runs/.", "DIR")
]
JudgeModel = Annotated[str | None, Option("The language model that grades judged checks.", "M")]


def score_files(
    output: Path,
    assertions: Path,
    measurements: Path | None,
    judge: str | None,
    callbacks: Callbacks,
) -> list[AssertionResult]:
    """Scores one saved output against a file of assertions."""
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


def _evaluate(
    kind: Literal["suites", "evals"],
    source: AnyPath,
    *,
    adapter: Adapter = None,
    models: Models = (),
    output_dir: OutputDir = None,
    trials: Annotated[int | None, Option("Trials of each case.", min=1)] = None,
    timeout: Annotated[float | None, Option("Seconds that the adapter gets.")] = None,
    judge: JudgeModel = None,
    concurrency: Annotated[
        int | None, Option("Calls at once, with the builtin adapter.", min=1)
    ] = None,
    keep_requests: Annotated[bool, Option("Keep the builtin adapter's request bodies.")] = False,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    project: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        overrides = Overrides(
            model_names(models), trials, timeout, judge, adapter, concurrency, keep_requests
        )
        prepared = prepare_eval(kind, fspath(source), here, overrides, callbacks)
        refuse_hopeless(prepared, callbacks)
        run = run_eval(prepared, under(here, output_dir), callbacks)
        files.write_verdict(run)
        return EvalResult.of(run)


@takes(_evaluate)
def evaluate(suite: Suite, **options: Any) -> EvalResult:
    """Run a suite, and apply its thresholds."""
    return _evaluate("suites", suite, **options)


@takes(_evaluate)
def quick_eval(file: Suite, **options: Any) -> EvalResult:
    """Run a file that holds a prompt, cases and assertions."""
    return _evaluate("evals", file, **options)


def compare_models(
    suite: AnyPath,
    *,
    adapter: Adapter = None,
    models: Models = (),
    output_dir: OutputDir = None,
    project: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> ModelComparison:
    """Run a suite on each of several models, under one budget, and write comparison.json."""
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
    output: Annotated[AnyPath, Argument("A file that holds a model's output.")],
    assertions: Annotated[AnyPath, Argument("A JSON or YAML list of assertions.")],
    measurements: Annotated[
        AnyPath | None, Argument("A JSON file with `latency` in ms and `cost` in dollars.")
    ] = None,
    *,
    judge: JudgeModel = None,
    project: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> AssertionScores:
    """Score one output against assertions."""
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
