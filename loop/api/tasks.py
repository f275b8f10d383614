"""`init`, `check` and `classify`."""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from loop.api.exporting import winner_to_ship
from loop.decide.exposure.held_out import with_start_prompt_recalled
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models.resolution import ModelSpec, resolve_model
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.preview import Preview as Preview
from loop.optimize.preview import preview
from loop.optimize.preview_text import columns_sentence as columns_sentence
from loop.optimize.preview_text import preview_text as preview_text
from loop.optimize.proposers.sources import ProposerSpec, resolve_proposer
from loop.optimize.settings import Settings
from loop.runlog.reader import log_kind, read_log
from loop.runlog.setup import ClassifierSetup
from loop.tables.text_files import read_prompt
from loop.task.classifier_setup import read_setup
from loop.task.default_model import OTHER_SCRIPT, default_model
from loop.task.in_memory import as_json_lines, item_of
from loop.task.init.options import InitFiles, InitOptions
from loop.task.init.scaffold import create_task
from loop.task.load import Task, load_task
from loop.task.request_file import read_request
from loop.task.spec import DEFAULT_TASK, find_task, read_spec
from loop.task.start_prompt import read_start_prompt

AnyPath = str | os.PathLike[str]
# A file, a DataFrame or a list of dicts.
Rows = Any
Names = str | Sequence[str] | None


def init(
    data: Rows,
    out: AnyPath,
    *,
    label: Names = (),
    text: Names = None,
    test: Rows = None,
    prompt: AnyPath | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    template: AnyPath | None = None,
    objective: str | None = None,
    multi: Names = None,
    ordinal: Names = None,
    notes: str | None = None,
    group: str | None = None,
    time: str | None = None,
    split: str | None = None,
    names: Names = None,
    one_hot: Names = None,
    public: bool = False,
    request: AnyPath | None = None,
    reply_format: str | None = None,
    reply_field: str | None = None,
) -> Path:
    """Makes a task folder from a table, and returns it. The first label is the primary axis."""
    options = InitOptions(
        texts=_listed(text),
        labels=_listed(label),
        multi=_listed(multi),
        ordinal=_listed(ordinal),
        names=_listed(names),
        one_hot=[name for listed in _listed(one_hot) for name in listed.split(",") if name],
        objective=objective,
        notes=notes,
        group=group,
        time=time,
        split=split,
        public=public,
        reply_format=reply_format,
        reply_field=reply_field,
    )
    with _as_file(data, "train") as train, _as_file(test, "test") as held_out:
        if train is None:
            raise LoopError("no rows were given")
        files = InitFiles(
            data=train,
            test=held_out,
            prompt=Path(prompt) if prompt else None,
            template=Path(template) if template else None,
            request=Path(request) if request else None,
            encoding=encoding,
            sheet=sheet,
        )
        create_task(files, options, Path(out))
    return Path(out)


def check(
    task: AnyPath | Rows = DEFAULT_TASK,
    *,
    model: ModelSpec | None = None,
    proposer: ProposerSpec | None = None,
    **options: Any,
) -> Preview:
    """Validates a task and forecasts a run of it, without calling a model."""
    loaded, plan = planned(task, model, proposer, Settings.parse(**options))
    return preview(plan, loaded.spec.texts)


def classify(
    text: str | Mapping[str, str],
    prompt: str | None = None,
    *,
    task: AnyPath = DEFAULT_TASK,
    model: ModelSpec | None = None,
    log: AnyPath | None = None,
) -> dict[str, Value | None]:
    """The text's label on each axis of the task, under `prompt` or the task's start prompt.

    For a task with several text columns, `text` maps each to its text. With `log`, that run's
    winner classifies in place of the task, with its model, its examples and any calibration.
    """
    return classify_all([text], prompt, task=task, model=model, log=log)[0]


def classify_all(
    texts: Sequence[str | Mapping[str, str]],
    prompt: str | os.PathLike[str] | None = None,
    *,
    task: AnyPath = DEFAULT_TASK,
    model: ModelSpec | None = None,
    log: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> list[dict[str, Value | None]]:
    """As `classify`, with the calls made at once. A `prompt` that is a path may be a log's."""
    callbacks = Callbacks(on_event, cancel)
    if log and prompt:
        raise LoopError("a log brings its own prompt, so give one of the two")
    if isinstance(prompt, os.PathLike):
        path = Path(prompt)
        log, prompt = (path, None) if log_kind(path) else (None, read_prompt(path))
    if log:
        predictor = winner_to_ship(read_log(Path(log)), model, callbacks)
    else:
        predictor = _task_predictor(find_task(Path(task)), prompt, model, texts)
    template = predictor.template
    with Session(callbacks=callbacks) as session:
        items = [item_of(text, template.setup.text_columns) for text in texts]
        return [dict.fromkeys(template.axes) | x.labels for x in session.predict(predictor, items)]


def _task_predictor(
    folder: Path, prompt: str | None, model: ModelSpec | None, texts: Sequence[Any]
) -> Predictor:
    spec = read_spec(folder)
    prompt = prompt or read_start_prompt(folder, spec, [])
    setup = read_setup(folder, spec, prompt)
    if model is None:
        items = [item_of(text, setup.text_columns) for text in texts]
        model = default_model(t for x in items for t in dict(x.fields).values() or [x.text])
    return Predictor(resolve_model(_as_requested(model, setup)), RequestTemplate(setup), prompt)


def _as_requested(model: ModelSpec, setup: ClassifierSetup) -> ModelSpec:
    """A provider's bare name stands for the model that the task's own request names."""
    named = setup.request and setup.request.body.get("model")
    return f"{model}:{named}" if named and model in ("anthropic", "openai") else model


def request_model(task: AnyPath) -> str | None:
    """The `--model` that the task's own request is meant for, if it has one."""
    folder = find_task(task if isinstance(task, str) else Path(task))
    if (name := read_spec(folder).request) is None:
        return None
    request = read_request(folder / name).record
    provider = "anthropic" if request.form == "messages" else "openai"
    return f"{provider}:{request.body.get('model') or 'ID'}"


def planned(
    task: AnyPath | Rows, model: ModelSpec | None, proposer: ProposerSpec | None, settings: Settings
) -> tuple[Task, RunPlan]:
    """Rows in place of a task's folder become the task that `init` would make of them."""
    if isinstance(task, str | os.PathLike):
        loaded = load_task(Path(task), settings.seed)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            loaded = load_task(init(task, Path(scratch, "task")), settings.seed)
    named = "local" if model is None else _as_requested(model, loaded.setup)
    classifier = resolve_model(named, settings.cache_name)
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


def _listed(names: Names) -> list[str]:
    return list(filter(None, [names] if isinstance(names, str) else names or ()))


@contextmanager
def _as_file(rows: Rows, name: str) -> Iterator[Path | None]:
    if rows is None or isinstance(rows, str | os.PathLike):
        yield Path(rows) if rows else None
        return
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, f"{name}.jsonl")).write_bytes(as_json_lines(rows))
        yield path
