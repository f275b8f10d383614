"""An imported search as the records of a run log."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loop.decide.exposure.held_out import with_exposure
from loop.decide.exposure.index import recall
from loop.decide.exposure.seen_rows import Exposure
from loop.importing.search import ImportedCandidate, ImportedSearch
from loop.importing.seen import exposure_of_search
from loop.models.model import Model
from loop.optimize.plan import measured_fields
from loop.optimize.settings import SearchSettings
from loop.present.numbers import listing
from loop.runlog.assemble import build_iteration, now
from loop.runlog.records import AxisAnswers, Iteration, RunMetadata
from loop.task.classifier_setup import read_setup
from loop.task.load import Task, load_task
from loop.task.spec import find_task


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
    """A candidate on C."""

    answers: AxisAnswers
    observed: dict[str, Any]
    """Further fields of its iteration."""


def split_as_usual(task: Path) -> tuple[Path, Task]:
    return find_task(task), load_task(task, SearchSettings().seed)


def first_record(search: ImportedSearch, target: ImportTarget) -> RunMetadata:
    """It says what the optimizer saw. `held_out` then takes those rows out of C."""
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
