"""This module works out what can be known about a run without calling a model.

`init` and `check` print that preview.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from loop.axes.axis import labels_in
from loop.inference.seen_rows import with_start_prompt_recalled
from loop.inference.sources import model_for
from loop.metrics.comparison import (
    MEASURABLE_ROWS,
    detectable_change,
)
from loop.models.resolution import (
    OTHER_SCRIPT,
    AnyModel,
    AnyPrecision,
    ModelSpec,
    default_model,
    resolve_model,
    with_precision,
)
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.proposers.sources import AnyProposer, ProposerSpec, resolve_proposer
from loop.optimize.settings import Settings
from loop.optimize.spending import Forecast, forecast
from loop.options import AnyPath, Argument, Rows, takes
from loop.reports.wording import power_sentence
from loop.results import Result
from loop.runlog.derived import truth_of
from loop.runlog.records import Split, units_of
from loop.tables.frames import accepts_frames
from loop.task.init import as_task
from loop.task.loading import Task, load_task
from loop.task.request_file import read_request
from loop.task.spec import DEFAULT_TASK, find_task, read_spec
from loop.text import listing, text_table

_FORECAST_SETTINGS = """seed max_iterations token_budget cost_budget batch candidates
    max_prompt_chars held_out sample examples"""


@dataclass(frozen=True)
class SplitPreview:
    rows: int
    labels: dict[str, int]
    hash: str


@dataclass(frozen=True)
class Preview(Result):
    task: str
    axis: str
    rows: int
    labels: dict[str, int]
    """This counts the primary axis's labels over all the splits."""
    splits: dict[Split, SplitPreview]
    small_classes: list[str]
    detectable_change: float
    """C could detect a change of about this size with 80% power. It is 1 if C could detect none."""
    notices: list[str]
    forecast: Forecast | None
    objective: str
    text_columns: list[str]

    def __str__(self) -> str:
        notices = (f"notice: {notice}" for notice in self.notices)
        return "\n".join([preview_text(self), *notices, *map(str, filter(None, [self.forecast]))])


def preview(plan: RunPlan, text_columns: list[str]) -> Preview:
    labels, splits = plan.axis.labels, {}
    for split, rows in plan.rows.items():
        counts = Counter(label for value in truth_of(rows, plan.axis) for label in labels_in(value))
        by_label = {label: counts[label] for label in labels}
        splits[split] = SplitPreview(len(rows), by_label, plan.metadata.split_hashes[split])
    per_split = {label: [part.labels[label] for part in splits.values()] for label in labels}
    held_out = plan.rows["C"]
    groups = units_of(held_out)
    return Preview(
        task=plan.metadata.task or "",
        axis=plan.axis.name,
        rows=sum(part.rows for part in splits.values()),
        labels={label: sum(counts) for label, counts in per_split.items()},
        splits=splits,
        small_classes=[label for label in labels if min(per_split[label]) < MEASURABLE_ROWS],
        detectable_change=detectable_change(truth_of(held_out, plan.axis), plan.objective, groups),
        notices=plan.metadata.notices,
        forecast=forecast(plan),
        objective=plan.metadata.objective.name,
        text_columns=text_columns,
    )


def columns_sentence(preview: Preview) -> str:
    columns = [*map(repr, preview.text_columns)]
    noun = "columns" if len(columns) > 1 else "column"
    return f"The text is the {noun} {listing(columns)}, and the label to tune is {preview.axis!r}."


def preview_text(preview: Preview) -> str:
    splits = preview.splits.values()
    counts = {
        label: [*(split.labels[label] for split in splits), total]
        for label, total in preview.labels.items()
    }
    rows = [*counts.items(), ("rows", [*(split.rows for split in splits), preview.rows])]
    cells = [[name, *(f"{size:,}" for size in sizes)] for name, sizes in rows]
    lines = text_table([[preview.axis, *preview.splits, "all"], *cells], right=[1, 2, 3, 4])
    if preview.small_classes:
        names = ", ".join(preview.small_classes)
        lines.append(
            f"Too small to measure, with under {MEASURABLE_ROWS} rows in a split: {names}."
        )
    lines.append(power_sentence(preview.detectable_change))
    return "\n".join(lines)


@accepts_frames(task=as_task)
@takes(Settings, *_FORECAST_SETTINGS.split())
def check(
    task: Annotated[
        AnyPath | Rows, Argument("A folder with a task.toml, or a bundled task.", "TASK")
    ] = DEFAULT_TASK,
    *,
    model: AnyModel = None,
    precision: AnyPrecision = None,
    proposer: AnyProposer = None,
    **options: Any,
) -> Preview:
    """Validate a task, show its splits and estimate a run's cost. It calls no model."""
    model = with_precision(model, precision)
    loaded, plan = planned(task, model, proposer, Settings.parse(**options))
    return preview(plan, loaded.spec.texts)


def request_model(task: AnyPath) -> str | None:
    """Returns the `--model` that the task's own request is meant for, if it has one."""
    folder = find_task(task if isinstance(task, str) else Path(task))
    if (name := read_spec(folder).request) is None:
        return None
    request = read_request(folder / name).record
    provider = "anthropic" if request.form == "messages" else "openai"
    return f"{provider}:{request.body.get('model') or 'ID'}"


def planned(
    task: AnyPath, model: ModelSpec | None, proposer: ProposerSpec | None, settings: Settings
) -> tuple[Task, RunPlan]:
    loaded = load_task(Path(task), settings.seed)
    classifier = model_for("local" if model is None else model, loaded.setup, settings.cache_name)
    texts = (text for row in loaded.rows["A"] for text in row.fields.values() or [row.text])
    if classifier.name == "local" and (fitting := default_model(texts)) != "local":
        if model is None:
            classifier = resolve_model(fitting)
            loaded.notices.append(f"{OTHER_SCRIPT}, so the default model is {fitting}")
        else:
            loaded.notices.append(f"{OTHER_SCRIPT}; --model {fitting} reads any script")
    source = resolve_proposer(proposer, classifier, examples=settings.examples)
    plan = plan_run(loaded, classifier, source, settings)
    near = [folder for path in loaded.data_files for folder in (path.parent, path.parent.parent)]
    metadata = with_start_prompt_recalled(plan.metadata, near)
    loaded = replace(loaded, rows=metadata.rows or {}, notices=metadata.notices)
    return loaded, replace(plan, metadata=metadata)
