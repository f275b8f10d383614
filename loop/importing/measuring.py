"""Scores an imported search's seed and winner on the held-out rows, and writes it as a run log."""

import os
import threading
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from loop.events import Callbacks, OnEvent
from loop.importing.search import (
    ImportedCandidate,
    ImportedSearch,
    Seen,
    examples_in,
    exposure_of_search,
    read_search,
)
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.scoring import Job, LoggedAnswers, judged_by, scoring_pass
from loop.inference.seen_rows import Exposure, recall, remember, with_exposure
from loop.inference.sources import model_for
from loop.models.model import Model
from loop.models.resolution import AnyPrecision, ModelSpec, default_model, with_precision
from loop.optimize.plan import measured_fields
from loop.optimize.settings import SearchSettings
from loop.options import AnyPath, AnyTable, Argument, NewLog, Option, takes
from loop.outputs import OutputKind, check_output
from loop.runlog.comparisons import Paid
from loop.runlog.decisions import best_of
from loop.runlog.derived import build_iteration, build_summary, now
from loop.runlog.journal import unused_log_path, write_log
from loop.runlog.reader import read_log
from loop.runlog.records import AxisAnswers, Item, Iteration, RunMetadata
from loop.tables.frames import accepts_frames, as_file, is_frame
from loop.task.classifier_setup import read_setup
from loop.task.init import as_task
from loop.task.loading import Task, load_task
from loop.task.spec import find_task
from loop.text import count, listing


@dataclass(frozen=True)
class ImportTarget:
    """The task and the model that an imported run is measured on."""

    folder: Path
    task: Task
    model: Model
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    timestamp: str = field(default_factory=now)


@dataclass(frozen=True)
class CandidateOnC:
    """What one candidate answered on C."""

    answers: AxisAnswers
    observed: dict[str, Any]
    """The other fields of its iteration's record."""


def split_as_usual(task: Path) -> tuple[Path, Task]:
    return find_task(task), load_task(task, SearchSettings().seed)


def first_record(search: ImportedSearch, target: ImportTarget) -> RunMetadata:
    """Return the log's metadata, which says what the optimizer saw. Its C is still whole."""
    task, model, seed = target.task, target.model, search.candidates[0].prompt
    spec, notices = task.spec, list(task.notices)
    exposure = exposure_of_search(search, task, notices)
    exposure |= recall(seed, [target.folder, target.folder.parent])
    note = (
        f"The prompts come from {search.optimizer}, whose own calls are not counted. Only its seed "
        "and its winner were measured here, on C, with the task's request."
    )
    return RunMetadata(
        **dict(read_setup(target.folder, spec, seed)),
        run_id=target.run_id,
        timestamp=target.timestamp,
        optimizer=search.optimizer,
        proposer=search.optimizer,
        model_note=" ".join(filter(None, [model.note, note])),
        public=spec.data.public and exposure.is_public,
        tuned_on=exposure.record,
        notices=notices,
        seed=SearchSettings().seed,
        prices={model.name: model.price},
        start_prompt=seed,
        **measured_fields(task, model),
    )


def held_out(metadata: RunMetadata) -> RunMetadata:
    """Return the metadata without the rows of C that the optimizer saw."""
    remedy = "give the task a test file of rows that the optimizer never saw"
    exposure = Exposure.logged(metadata.tuned_on, metadata.public)
    return with_exposure(metadata, exposure, f"{metadata.optimizer}'s winner", remedy)


def iterations_of(
    search: ImportedSearch, metadata: RunMetadata, measured: Mapping[int, CandidateOnC]
) -> list[Iteration]:
    steps: list[Iteration] = []
    for number, candidate in enumerate(search.candidates):
        # Where the source names no parent, the diff is against the seed.
        first, *others = candidate.parents or [0]
        on_c = measured.get(number)
        steps.append(
            build_iteration(
                metadata,
                number,
                steps[first] if number else None,
                candidate.prompt,
                {"C": on_c.answers} if on_c else {},
                other_parents=others,
                parts=candidate.parts if len(candidate.parts) > 1 else {},
                optimizer_score=candidate.score,
                optimizer_row_scores=candidate.row_scores,
                proposer_request=candidate.request,
                agent_rationale=candidate.rationale,
                edit_summary=edit_summary(candidate, search.candidates[first]) if number else None,
                rejected_proposals=candidate.rejected,
                **on_c.observed if on_c else {},
            )
        )
    return steps


def edit_summary(candidate: ImportedCandidate, parent: ImportedCandidate) -> str:
    if len(candidate.parents) > 1:
        return f"Merged candidates {listing([*map(str, candidate.parents)])}"
    changed = [name for name, text in candidate.parts.items() if parent.parts.get(name) != text]
    return f"Rewrote {listing(changed) if len(candidate.parts) > 1 and changed else 'the prompt'}"


def own_draft(target: ImportTarget) -> OutputKind:
    """Return the kind of file that a recorder may replace: only its own earlier draft."""
    return OutputKind("this recorder's log", lambda held: target.run_id.encode() in held)


def measure_and_write(
    path: Path,
    search: ImportedSearch,
    target: ImportTarget,
    limits: CallLimits,
    callbacks: Callbacks,
) -> None:
    check_output(path, replaces=own_draft(target))
    metadata = held_out(first_record(search, target))
    by_score = best_of(iterations_of(search, metadata, {}))
    winner, notices = by_score if search.winner is None else search.winner, list(search.notices)
    has_scores = any(each.score is not None for each in search.candidates)
    if search.winner is None and not has_scores and search.candidates[1:]:
        winner = len(search.candidates) - 1
        notices.append(
            "The source has no validation scores, so its last candidate is taken as the winner. "
            f"{search.optimizer}'s result, saved as JSON, names the real one."
        )
    seed = Predictor.of(metadata, target.model, search.candidates[0].prompt)
    best = replace(seed, prompt=search.candidates[winner].prompt, is_candidate=True)
    predictors = {0: seed, winner: best} if winner else {0: seed}
    measured, paid = _measure(metadata, predictors, limits, callbacks)
    steps = iterations_of(search, metadata, measured)
    summary = build_summary(
        steps,
        "imported",
        declared_winner=None if winner == by_score else winner,
        total_tokens_spent=paid.usage.tokens if target.model.is_metered else None,
        total_cost=paid.cost,
        rejected_proposals=search.rejected,
        notices=notices,
    )
    write_log(path, [metadata, *steps, summary], replaces=own_draft(target))
    logged.remember_programs(metadata.run_id, {"model": logged.program_of(target.model)})
    remember(read_log(path))


def _measure(
    metadata: RunMetadata,
    predictors: dict[int, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
) -> tuple[dict[int, CandidateOnC], Paid]:
    rows = metadata.scored_rows["C"]
    asked = " ".join(each.spec.digest for each in predictors.values())
    title = (
        f"Scoring {metadata.optimizer}'s {'seed and winner' if len(predictors) > 1 else 'seed'} on "
        f"{count(len(rows), 'held-out row')}, with {metadata.model}"
    )
    name = f"import {metadata.split_hashes['C']} {asked}"
    items = [*map(Item.of, rows)]
    done = scoring_pass(
        Job(name, title, metadata.notices, limits, callbacks),
        {f"Scoring the {'winner' if at else 'seed'}": each for at, each in predictors.items()},
        items,
        compares=True,
        judged=judged_by(metadata, rows),
    )
    measured = {}
    for number, scored in zip(predictors, done.scored, strict=True):
        on_c = LoggedAnswers.of(scored.classifier, {"C": rows}, {"C": scored.predictions})
        observed = on_c.fields() | dict(scored.provenance)
        observed |= {"request": scored.request, "notices": scored.notices}
        observed["row_evaluations"] = len(set(items))
        measured[number] = CandidateOnC(on_c.answers["C"], observed)
    return measured, done.paid


def _examples_seen(seen: Any, task: Task) -> list[Any]:
    """Return the examples in `seen`, where a frame is read as a table's file is."""
    if isinstance(seen, str | os.PathLike):
        return examples_in(seen, task)
    with ExitStack() as files:
        given = [
            files.enter_context(as_file(each, "seen")) if is_frame(each) else each
            for each in ([seen] if is_frame(seen) else seen)
        ]
        return examples_in(given, task)


@accepts_frames(task=as_task)
@takes(CallLimits)
def import_run(
    source: Annotated[
        AnyPath | object,
        Argument(
            "A GEPA result as JSON, a GEPA run folder, or a DSPy program saved as JSON.", "SOURCE"
        ),
    ],
    task: Annotated[AnyTable, Option("The task whose held-out rows judge it.", "TASK")],
    *,
    model: Annotated[
        ModelSpec | None, Option("The model that it was tuned for. Default: local.", "M")
    ] = None,
    precision: AnyPrecision = None,
    seen: Annotated[
        Seen | None, Option("Rows that it trained or validated on. Repeatable.", "FILE")
    ] = None,
    out: NewLog = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> Path:
    """Give another optimizer's finished run a verdict on held-out rows, and a log to replay.

    It returns the log's path. `source` may also be the GEPA result or the DSPy program itself,
    and `seen` the examples themselves, or DataFrames or data sets of them.
    """
    spending, target = CallLimits.parse(**limits), _target(task, with_precision(model, precision))
    search = read_search(source, target.task.prompt)
    if seen is not None:
        search.examples += _examples_seen(seen, target.task)
        search.knows_examples = True
    path = Path(out) if out else unused_log_path(f"{target.task.spec.name}-{search.optimizer}")
    measure_and_write(path, search, target, spending, Callbacks(on_event, cancel))
    return path


def _target(task: AnyPath, model: ModelSpec | None) -> ImportTarget:
    folder, loaded = split_as_usual(Path(task))
    texts = (x for row in loaded.rows["A"] for x in row.fields.values() or [row.text])
    return ImportTarget(folder, loaded, model_for(model or default_model(texts), loaded.setup))
