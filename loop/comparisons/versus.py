"""From what `loop versus` is given to its two variants, and rows that neither was tuned on."""

import os
import threading
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import start_comparison
from loop.comparisons.inputs import (
    GivenPrompt,
    Margin,
    checked_margin,
    given_prompt,
    rows_of_test_file,
)
from loop.comparisons.versus_result import VersusResult, versus_result
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import of_iteration, run_model
from loop.inference.seen_rows import drop_seen_rows, recall
from loop.inference.template import RequestTemplate
from loop.models.model import Model
from loop.models.resolution import ModelSpec, default_model, resolve_model
from loop.optimize.settings import SearchSettings
from loop.options import AnyPath, NewLog, Option, TaskName, takes
from loop.runlog.comparisons import VARIANT_IDS, ComparisonMetadata, VariantId
from loop.runlog.derived import now, split_hash
from loop.runlog.journal import unused_log_path
from loop.runlog.reader import ComparisonLog, RunLog, read_as
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup, ObjectiveSettings
from loop.task.classifier_setup import read_setup, read_start_prompt
from loop.task.loading import split_task
from loop.task.spec import DEFAULT_TASK, TaskSpec, find_task, read_spec


@dataclass(frozen=True)
class VersusRequest:
    """As the user gave it."""

    task: Path
    prompts: dict[VariantId, str | None]
    models: dict[VariantId, ModelSpec | None]
    test: Path | None = None
    margin: float | None = None
    seed: int | None = None


def plan_comparison(given: VersusRequest) -> tuple[ComparisonMetadata, dict[VariantId, Predictor]]:
    folder = find_task(given.task)
    spec, notices = read_spec(folder), list[str]()
    near = [folder, folder.parent]
    a = given_prompt(given.prompts["a"], near, notices) or _task_prompt(folder, spec, notices)
    b = given_prompt(given.prompts["b"], near, notices) or a
    rows = _test_rows(given, folder, spec, [a, b], notices)
    for prompt in (a, b):
        rows = drop_seen_rows(rows, prompt.exposure, prompt.source, _remedy(given, prompt), notices)
    model_a = _model(given.models["a"], a.log or b.log, "a") or _default_model(rows)
    model_b = _model(given.models["b"], b.log if b is not a else None, "b") or model_a
    predictors = {
        variant: _predictor(prompt, model, folder, spec, notices)
        for variant, prompt, model in zip(VARIANT_IDS, (a, b), (model_a, model_b), strict=True)
    }
    if predictors["a"].record == predictors["b"].record.model_copy(update={"source": a.source}):
        notices.append("the two variants are the same prompt on the same model")
    exposure = a.exposure | b.exposure
    metadata = ComparisonMetadata(
        **dict(predictors["a"].template.setup),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=spec.name,
        public=spec.data.public and exposure.is_public and not given.test,
        tuned_on=exposure.record,
        columns=spec.source_columns,
        objective=ObjectiveSettings(**dict(spec.objective)),
        credit=None if given.test else spec.data.credit,
        test_note=None if given.test else spec.data.test_note,
        notices=list(dict.fromkeys(notices)),
        a=predictors["a"].record,
        b=predictors["b"].record,
        margin=given.margin,
        rows_hash=split_hash(rows),
        rows=rows,
    )
    return metadata, predictors


def _task_prompt(folder: Path, spec: TaskSpec, notices: list[str]) -> GivenPrompt:
    text = read_start_prompt(folder, spec, notices)
    return GivenPrompt(Path(spec.prompt_file).name, text, recall(text, [folder, folder.parent]))


def _model(given: ModelSpec | None, log: RunLog | None, variant: VariantId) -> Model | None:
    if given:
        return resolve_model(given)
    try:
        return run_model(log) if log else None
    except LoopError as error:
        cause = str(error).partition(": name it again")[0]
        raise LoopError(
            f"{cause}; name the model with --model-{variant} (model_{variant}=)"
        ) from None


def _default_model(rows: list[Row]) -> Model:
    texts = (text for row in rows for text in row.fields.values() or [row.text])
    return resolve_model(default_model(texts))


def _predictor(
    prompt: GivenPrompt, model: Model, folder: Path, spec: TaskSpec, notices: list[str]
) -> Predictor:
    """Both variants are asked as the task says, so only their prompts and models differ."""
    setup = read_setup(folder, spec, prompt.text)
    if prompt.log is None:
        return Predictor(model, RequestTemplate(setup), prompt.text, prompt.source)
    logged = prompt.log.metadata
    if logged.primary_axis and _requests(logged.without_rows()) != _requests(setup):
        notices.append(
            f"{prompt.log.path.name} had other labels, template or reply settings than the task; "
            "the task's are used"
        )
    return replace(
        of_iteration(prompt.log, prompt.iteration, model), template=RequestTemplate(setup)
    )


def _requests(setup: ClassifierSetup) -> dict[str, Any]:
    """Neither a scale's values, which older logs lack, nor probabilities change an answer."""
    return setup.model_dump(exclude={"axes": {"__all__": {"values"}}, "reply": {"logprobs"}})


def _test_rows(
    given: VersusRequest,
    folder: Path,
    spec: TaskSpec,
    prompts: list[GivenPrompt],
    notices: list[str],
) -> list[Row]:
    if given.test is None:
        logged = (prompt.log.metadata.seed for prompt in prompts if prompt.log)
        seeds = (given.seed, *logged, SearchSettings().seed)
        return split_task(folder, spec, next(x for x in seeds if x is not None)).rows["C"]
    return rows_of_test_file(given.test, spec, read_setup(folder, spec, prompts[0].text), notices)


def _remedy(given: VersusRequest, prompt: GivenPrompt) -> str:
    remedy = "--test FILE gives new rows"
    if given.test or prompt.exposure.seed is None:
        return remedy
    return f"{remedy}, and --seed {prompt.exposure.seed} splits the task as its run did"


@takes(CallLimits)
def versus(
    task: TaskName = DEFAULT_TASK,
    a: Annotated[
        AnyPath | None,
        Option(
            "What you have: a prompt file, a log (its winner) or LOG:N. Default: the task's.", "X"
        ),
    ] = None,
    b: Annotated[
        AnyPath | None, Option("What might replace it, in the same forms. Default: --a.", "X")
    ] = None,
    *,
    model: Annotated[
        ModelSpec | None, Option("The model for both. Default: a log's own, or local.", "M")
    ] = None,
    model_a: Annotated[ModelSpec | None, Option("The model for --a.", "M")] = None,
    model_b: Annotated[
        ModelSpec | None, Option("The model for --b. Default: its log's, or that of --a.", "M")
    ] = None,
    test: Annotated[
        AnyPath | None, Option("Labelled rows to test on, in place of C.", "FILE")
    ] = None,
    margin: Margin = None,
    seed: Annotated[
        int | None, Option("The seed of the splits. Default: a log's own, or 42.", "N")
    ] = None,
    out: NewLog = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> VersusResult:
    """Compare two prompts, or two models, on the same labelled rows."""
    spending = CallLimits.parse(**limits)
    if not (a or b or model_a or model_b):
        raise LoopError("there is nothing to compare; give --b, --model-b or both")
    request = VersusRequest(
        Path(task),
        {"a": os.fspath(a) if a else None, "b": os.fspath(b) if b else None},
        {"a": model_a or model, "b": model_b or model},
        Path(test) if test else None,
        checked_margin(margin),
        seed,
    )
    metadata, predictors = plan_comparison(request)
    path = Path(out) if out else unused_log_path(f"{metadata.task}-versus")
    start_comparison(path, metadata, predictors, spending, Callbacks(on_event, cancel))
    return versus_result(read_as(ComparisonLog, path))
