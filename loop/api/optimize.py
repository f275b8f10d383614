"""The functions behind the commands. Import them from `loop`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from loop import analysis
from loop.analysis.answers import chosen_iteration
from loop.classifiers import Answer, UserFunction
from loop.errors import LoopError
from loop.models.budget import Meter
from loop.models.prices import price_of
from loop.models.registry import full_name
from loop.optimize.equipment import Equipment, function_name
from loop.optimize.observer import Observer
from loop.optimize.preview import Preview, preview
from loop.optimize.resume import resume_run
from loop.optimize.settings import Settings, parse_settings
from loop.optimize.start import plan_run, start_run
from loop.runlog.reader import RunLog, read_log
from loop.task.load import load_task
from loop.task.scaffold import create_task
from loop.task.spec import DEFAULT_TASK, find_task, read_spec, read_start_prompt

AnyPath = str | os.PathLike[str]


class _Limits(TypedDict, total=False):
    max_iterations: int | None
    token_budget: int | None
    cost_budget: float | None
    concurrency: int | None
    retries: int | None


class _Options(_Limits, total=False):
    seed: int | None
    target: float | None
    plateau: int | None
    batch: bool | None
    policy: str | None
    candidates: int | None
    max_prompt_chars: int | None


def init(
    data: AnyPath,
    out: AnyPath,
    *,
    label: str | Sequence[str] = (),
    text: str | None = None,
    test: AnyPath | None = None,
    prompt: AnyPath | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Path:
    """Makes a task folder from a table, and returns it. The first label is the primary axis."""
    create_task(
        Path(data),
        Path(out),
        labels=[label] if isinstance(label, str) else label,
        text=text,
        test=Path(test) if test else None,
        prompt=Path(prompt) if prompt else None,
        encoding=encoding,
        sheet=sheet,
    )
    return Path(out)


def check(
    task: AnyPath = DEFAULT_TASK,
    *,
    model: str | UserFunction = "local",
    proposer: str | None = None,
    **options: Unpack[_Options],
) -> Preview:
    """Validates a task and forecasts a run of it, without calling a model."""
    settings = parse_settings(**options)
    return preview(plan_run(load_task(Path(task), settings.seed), model, proposer, settings))


def run(
    task: AnyPath = DEFAULT_TASK,
    *,
    model: str | UserFunction = "local",
    proposer: str | None = None,
    out: AnyPath | None = None,
    _observer: Observer | None = None,
    **options: Unpack[_Options],
) -> Path:
    """Runs the loop and returns its log. `model` may be your own `function(prompt, text)`."""
    settings = parse_settings(**options)
    plan = plan_run(load_task(Path(task), settings.seed), model, proposer, settings)
    function = model if callable(model) else None
    return start_run(plan, settings, Path(out) if out else None, function, _observer or Observer())


def resume(
    log: AnyPath,
    *,
    model: UserFunction | None = None,
    _observer: Observer | None = None,
    **limits: Unpack[_Limits],
) -> Path:
    """Continues a run from its log. `model` is only for a run that used your own function."""
    if fixed := limits.keys() - _Limits.__annotations__.keys():
        raise LoopError(f"a resumed run cannot change its {', '.join(sorted(fixed))}")
    resume_run(Path(log), dict(limits), model, _observer or Observer(), _require_intact)
    return Path(log)


def classify(
    text: str,
    prompt: str | None = None,
    *,
    task: AnyPath = DEFAULT_TASK,
    model: str | UserFunction = "local",
) -> Answer:
    """The text's label on each axis of the task, under `prompt` or the task's start prompt."""
    return _classify_all([text], prompt, task, model)[0]


def report(log: AnyPath) -> analysis.Report:
    """Whether the prompt got better on the held-out rows, with the evidence."""
    return analysis.report(read_log(Path(log)))


def verify(log: AnyPath) -> analysis.Verification:
    """Recomputes a log. The result is true if nothing in it contradicts the rest."""
    return analysis.verify(read_log(Path(log)))


def export(log: AnyPath) -> str:
    """The winning prompt: the best on B, which may be the start prompt."""
    run_log = read_log(Path(log))
    if not run_log.iterations:
        raise LoopError(f"{log} has no scored prompt yet")
    return run_log.iterations[chosen_iteration(run_log)].prompt


def _classify_all(
    texts: Sequence[str], prompt: str | None, task: AnyPath, model: str | UserFunction
) -> list[Answer]:
    if not all(text.strip() for text in texts):
        raise LoopError("there is nothing to classify in an empty text")
    folder = find_task(Path(task))
    spec = read_spec(folder)
    labels = {axis: spec.axes[axis].labels for axis in (spec.primary_axis, *spec.axes)}
    name = function_name(model) if callable(model) else full_name(model)
    with Equipment(Settings(), {name: price_of(name)}, Meter()) as equipment:
        classifier = equipment.classifier(name, labels, model if callable(model) else None)
        return classifier.classify(prompt or read_start_prompt(folder, spec), texts)


def _require_intact(log: RunLog) -> None:
    if mismatch := analysis.verify(log).mismatch:
        raise LoopError(f"{log.path} was changed, so it cannot be resumed: {mismatch}")
