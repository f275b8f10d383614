"""This module turns what a user names into a classifier, and is the only place that does.

A user names a log, `LOG:N`, a prompt file or a request file. A log holds a whole classifier. A
file holds only part of one, and takes the rest from a task or from another classifier.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.seen_rows import Exposure, exposure_of_iteration, recall
from loop.models.model import Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.options import AnyPath, Argument
from loop.placeholders import placeholders
from loop.request_forms import Body, texts_in
from loop.runlog.classifier import derivation
from loop.runlog.reader import AnyLog, RunLog, log_kind, read_any_log, read_log
from loop.runlog.records import Iteration
from loop.runlog.setup import ClassifierSetup
from loop.tables.text_files import read_prompt, read_text
from loop.task.classifier_setup import read_setup, read_start_prompt, with_request_file
from loop.task.request_file import RequestFile, read_request
from loop.task.spec import TaskSpec, find_task, read_spec

_WITH_ITERATION = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)
_HOSTED = ("anthropic", "openai")

LogOrIteration = Annotated[
    AnyPath, Argument("A run log for its winner, or LOG:N for iteration N.", "LOG")
]


@dataclass(frozen=True)
class LogSource:
    """This is one iteration of a run's log."""

    log: RunLog
    iteration: int

    @classmethod
    def of(cls, log: RunLog, iteration: int | None = None) -> Self:
        """Takes the winner, unless another iteration is given."""
        if not log.iterations:
            raise LoopError(f"{log.path} has no scored prompt yet")
        if iteration is not None and iteration >= len(log.iterations):
            last = len(log.iterations) - 1
            raise LoopError(f"{log.path} has no iteration {iteration}; its last is {last}")
        return cls(log, log.best if iteration is None else iteration)

    @property
    def name(self) -> str:
        return f"{self.log.path.name}:{self.iteration}"

    @property
    def as_typed(self) -> str:
        """Returns how a command line names it."""
        return str(self.log.path) if self.is_winner else f"{self.log.path}:{self.iteration}"

    @property
    def step(self) -> Iteration:
        return self.log.iterations[self.iteration]

    @property
    def prompt(self) -> str:
        return self.step.prompt

    @property
    def is_winner(self) -> bool:
        return self.iteration == self.log.best

    def exposure(self, near: Iterable[Path] = ()) -> Exposure:
        return exposure_of_iteration(self.log, self.iteration)


@dataclass(frozen=True)
class FileSource:
    """This is a prompt, or a whole request, that a user gave apart from any log."""

    path: Path
    prompt: str
    request: RequestFile | None = None

    @property
    def name(self) -> str:
        return self.path.name

    def exposure(self, near: Iterable[Path] = ()) -> Exposure:
        """Looks up the runs that tuned it. Their logs are sought beside it, and `near`."""
        folders = [self.path.parent, *near]
        request = self.request.record if self.request else None
        exposure = recall(self.prompt, folders) | Exposure.shown_by(self.prompt, request)
        if self.request:  # A run may have tuned only the turns that follow the instructions.
            exposure |= recall("\n".join(x for _, x in texts_in(self.request.body)), folders)
        return exposure


Source = LogSource | FileSource


@dataclass(frozen=True)
class TaskFolder:
    """A task supplies the labels and the request for a prompt that comes without them."""

    folder: Path
    spec: TaskSpec

    @classmethod
    def named(cls, task: AnyPath) -> Self:
        folder = find_task(Path(task))
        return cls(folder, read_spec(folder))

    def start_prompt(self, notices: list[str]) -> FileSource:
        prompt = read_start_prompt(self.folder, self.spec, notices)
        return FileSource(self.folder / self.spec.prompt_file, prompt)

    @cached_property
    def setup(self) -> ClassifierSetup:
        return read_setup(self.folder, self.spec, self.start_prompt([]).prompt)


def split_iteration(name: AnyPath) -> tuple[Path, int | None]:
    """Splits `LOG:N`, unless a file really has that name."""
    numbered = _WITH_ITERATION.fullmatch(os.fspath(name))
    if numbered and not os.path.exists(name):  # noqa: PTH110
        return Path(numbered[1]), int(numbered[2])
    return Path(name), None


def read_source(name: AnyPath, notices: list[str]) -> Source:
    """Reads a log, `LOG:N`, a prompt file or a request file."""
    path, iteration = split_iteration(name)
    if iteration is not None or log_kind(path):
        return LogSource.of(read_log(path), iteration)
    if _is_json_object(read_text(path), path):
        request = read_request(path)
        notices += request.notices
        return FileSource(path, request.prompt, request)
    return FileSource(path, read_prompt(path, notices))


def read_log_source(name: AnyPath) -> LogSource:
    """Reads a log or `LOG:N`, for a command that has no task to complete a file with."""
    path, iteration = split_iteration(name)
    if not os.path.exists(path):  # noqa: PTH110
        raise LoopError(f"cannot read {path}: there is no log at that path")
    if path.is_file() and path.suffix != ".jsonl" and log_kind(path) is None:
        raise LoopError(
            f"{path} is not a run's log. A prompt or a request names no labels, so make it a "
            "task's own, and measure it with `loop run TASK --max-iterations 0`"
        )
    return LogSource.of(read_log(path), iteration)


def read_any_iteration(name: AnyPath) -> tuple[AnyLog, int | None]:
    """Reads a log of any kind, with the iteration that `LOG:N` names in that of a run."""
    path, iteration = split_iteration(name)
    return read_any_log(path) if iteration is None else read_log(path), iteration


def classifier_of(
    source: Source,
    model: ModelSpec | Model | None,
    base: TaskFolder | LogSource | None,
    notices: list[str],
) -> Predictor:
    """Makes the classifier that a source stands for, and notes what that keeps and drops.

    `model` is one that the user named, or a `Model` to fall back on. With `None`, the log's own
    is opened. `base` supplies whatever the source lacks.
    """
    if isinstance(source, LogSource) and (base is None or _is_whole(source.log, base)):
        origin = source
        classifier = _of_log(source, model)
    elif isinstance(base, LogSource):
        origin = base
        classifier = _edited(_of_log(base, model), source, base.step.request)
    else:
        assert base
        classifier = _of_task(base, source, model)
        if isinstance(source, FileSource):
            return _on_requested_model(classifier, source, model)
        origin = source
    if isinstance(source, FileSource):
        classifier = _on_requested_model(classifier, source, model)
    if origin.log.metadata.primary_axis is None:
        notices.append(f"{source.name} holds only instructions, so the rest is the task's")
    elif change := derivation(origin.log.classifier(origin.iteration), classifier.spec):
        notices.append(
            f"{classifier.source} on {classifier.model.name} is not the classifier that "
            f"{origin.name} measured: it {change}"
        )
    return classifier


def model_for(model: ModelSpec, setup: ClassifierSetup, cache_name: str | None = None) -> Model:
    """Resolves a model. A provider's bare name stands for the one that the request names."""
    named = setup.request and setup.request.body.get("model")
    return resolve_model(f"{model}:{named}" if named and model in _HOSTED else model, cache_name)


def _is_whole(log: RunLog, base: TaskFolder | LogSource) -> bool:
    """Says whether the log knows its own request, and its answers are among the base's labels."""
    metadata = log.metadata
    if log.dialect.subject != "prompt":
        raise LoopError(f"{log.path} tuned a {log.dialect.subject}, and holds no prompt")
    is_ours = metadata.policy or metadata.optimizer or metadata.calibrates or metadata.trims
    if isinstance(base, LogSource) and base.log.id == log.id:
        return True
    if not (metadata.primary_axis and is_ours):
        return False
    setup = base.setup if isinstance(base, TaskFolder) else base.log.metadata
    own, wanted = metadata.open_primary_axis(), setup.open_primary_axis()
    return own.takes_several == wanted.takes_several and set(own.labels) <= set(wanted.labels)


def _of_log(source: LogSource, model: ModelSpec | Model | None) -> Predictor:
    log = source.log
    logged.require_classifier(log)
    if model is None:
        model = logged.run_model(log)
    elif not isinstance(model, Model):
        model = model_for(model, log.metadata)
    return logged.of_iteration(log, source.iteration, model)


def _of_task(task: TaskFolder, source: Source, model: ModelSpec | Model | None) -> Predictor:
    prompt = source.prompt
    if isinstance(source, FileSource) and source.request:
        request = source.request.editing_as(task.setup.request)
        setup, prompt = with_request_file(task.setup, request, task.spec.texts), request.prompt
    else:
        setup = read_setup(task.folder, task.spec, source.prompt)
    if model is None:
        assert isinstance(source, LogSource)
        model = logged.run_model(source.log)
    resolved = model if isinstance(model, Model) else model_for(model, setup)
    return Predictor.of(setup, resolved, prompt, source.name)


def _edited(base: Predictor, source: Source, sent: Body | None) -> Predictor:
    """Takes the file as all that would ship, so it keeps no examples or rule that the file lacks.

    `sent` is the request that the base's run sent. A file that spells out the base's examples just
    as the model got them still has those examples.
    """
    setup, plain = base.template.setup, replace(base, source=source.name, calibration=None)
    prompt = source.prompt
    if isinstance(source, FileSource) and source.request:
        if source.request.body == sent:
            return plain
        request = source.request.editing_as(setup.request)
        setup, prompt = with_request_file(setup, request, ()), request.prompt
    elif base.examples and source.prompt.rstrip() == (base.prompt_as_sent or "").rstrip():
        return plain
    elif setup.prompt_is_message and placeholders(source.prompt) != placeholders(base.prompt):
        raise LoopError(f"{source.name} does not have the placeholders of the run's prompt")
    derived = Predictor.of(setup, base.model, prompt, source.name)
    return replace(derived, reply_tokens=base.reply_tokens)


def _on_requested_model(
    classifier: Predictor, source: FileSource, given: ModelSpec | Model | None
) -> Predictor:
    """A request file ships with the model that it names, unless the user has named another."""
    named = source.request and source.request.body.get("model")
    is_inherited = given is None or isinstance(given, Model)
    if not (source.request and named and is_inherited):
        return classifier
    if classifier.model.name.partition(":")[0] not in _HOSTED:
        return classifier
    name = f"{'anthropic' if source.request.record.form == 'messages' else 'openai'}:{named}"
    return classifier if name == classifier.model.name else classifier.on(resolve_model(name))


def _is_json_object(text: str, path: Path) -> bool:
    """Says whether a file is meant as a request, even if it turns out not to be a valid one."""
    found = json_object(text) if text.lstrip().startswith("{") else None
    return path.suffix == ".json" or bool(found and found.keys() & {"messages", "input"})
