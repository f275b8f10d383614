"""`versus` compares two classifiers on the same labelled rows."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import Margin, Planner, checked_margin, start_comparison
from loop.comparisons.versus_result import VersusResult, versus_result
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import run_model
from loop.inference.sources import (
    FileSource,
    LogSource,
    Source,
    TaskFolder,
    classifier_of,
    read_source,
)
from loop.models.model import Model
from loop.models.resolution import (
    AnyPrecision,
    ModelSpec,
    default_model,
    resolve_model,
    with_precision,
)
from loop.optimize.settings import SearchSettings
from loop.options import AnyPath, AnyTable, NewLog, Option, TaskName, takes
from loop.runlog.comparisons import VARIANT_IDS
from loop.runlog.journal import unused_log_path
from loop.runlog.reader import ComparisonLog, read_as
from loop.runlog.records import Row
from loop.tables.frames import accepts_frames
from loop.task.init import as_task
from loop.task.loading import split_task
from loop.task.spec import DEFAULT_TASK
from loop.task.splits import unused_labels


@accepts_frames("test", task=as_task)
@takes(CallLimits)
def versus(
    task: TaskName = DEFAULT_TASK,
    a: Annotated[
        AnyPath | None,
        Option("What you have: a log, LOG:N, a prompt or a request. Default: the task's.", "X"),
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
    precision: AnyPrecision = None,
    test: Annotated[
        AnyTable | None, Option("Labelled rows to test on, in place of C.", "FILE")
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
    margin, notices = checked_margin(margin), list[str]()
    folder = TaskFolder.named(task)
    first = read_source(a, notices) if a else folder.start_prompt(notices)
    sources = first, read_source(b, notices) if b else first
    planner = Planner(folder.spec, folder.setup, notices)
    if test:
        planner.test_on(test)
    else:
        splits = split_task(folder.folder, folder.spec, _seed(seed, sources)).rows
        planner.rows = splits["C"]
        planner.unused_labels = unused_labels(splits, folder.setup.open_primary_axis())
    for source in sources:
        exposure = source.exposure([folder.folder, folder.folder.parent])
        remedy = "--test FILE gives new rows"
        if not test and exposure.seed is not None:
            remedy += f", and --seed {exposure.seed} splits the task as its run did"
        planner.leave_out(exposure, source.name, remedy)
    model_a, model_b = model_a or model, model_b or model
    models = (
        with_precision(model_a, precision, model_b),
        with_precision(model_b, precision, model_a),
    )
    classifiers = _classifiers(sources, models, folder, planner.rows, notices)
    metadata = planner.first_record([each.record for each in classifiers], margin)
    path = Path(out) if out else unused_log_path(f"{metadata.task}-versus")
    by_side = dict(zip(VARIANT_IDS, classifiers, strict=True))
    start_comparison(path, metadata, by_side, spending, Callbacks(on_event, cancel))
    return versus_result(read_as(ComparisonLog, path))


def _seed(given: int | None, sources: Sequence[Source]) -> int:
    logged = (each.log.metadata.seed for each in sources if isinstance(each, LogSource))
    return next(seed for seed in (given, *logged, SearchSettings().seed) if seed is not None)


def _classifiers(
    sources: tuple[Source, Source],
    models: tuple[ModelSpec | None, ModelSpec | None],
    task: TaskFolder,
    rows: Sequence[Row],
    notices: list[str],
) -> list[Predictor]:
    """Makes both variants. One that has no model of its own takes that of the other."""
    first, second = sources
    texts = (text for row in rows for text in row.fields.values() or [row.text])
    model = models[0] or _logged_model(first, "model_a") or _logged_model(second, "model")
    a = classifier_of(first, model or resolve_model(default_model(texts)), task, notices)
    model = models[1] or (_logged_model(second, "model_b") if second is not first else None)
    b = classifier_of(second, model or a.model, task, notices)
    both = [a, b]
    # A task does not know of its run's --logprobs, which decide how a pair's two orders combine.
    for at, (source, other) in enumerate([(first, b), (second, a)]):
        is_open = isinstance(source, FileSource) and both[at].model.name == other.model.name
        if is_open and other.template.setup.reply.logprobs:
            both[at] = Predictor.from_spec(
                both[at].spec.with_logprobs(True), both[at].model, source.name
            )
    if both[0].model == both[1].model and not both[0].spec.differences(both[1].spec):
        notices.append("the two variants are the same prompt on the same model")
    return both


def _logged_model(source: Source, option: str) -> Model | None:
    """Opens a log's own model. If it cannot, the user may name one with this option."""
    try:
        return run_model(source.log) if isinstance(source, LogSource) else None
    except LoopError as error:
        cause = str(error).partition(": name it again")[0]
        raise LoopError(
            f"{cause}; name the model with --{option.replace('_', '-')} ({option}=)"
        ) from None
