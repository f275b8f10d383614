"""The task of the next round: a log's winner and rows, with corrected labels and new rows."""

from dataclasses import dataclass, replace
from pathlib import Path

from loop.decide.exposure.held_out import untuned, with_exposure
from loop.decide.exposure.index import recall
from loop.decide.exposure.seen_rows import Exposure, seen_rows
from loop.decide.logged_task import logged_spec
from loop.decide.next_round.added_rows import with_added
from loop.decide.next_round.corrections import corrected
from loop.errors import LoopError
from loop.inference.logged import require_classifier, trusted
from loop.models.resolution import ModelSpec, resolve_model
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.proposers.sources import ProposerSpec, resolve_proposer
from loop.optimize.settings import Settings
from loop.present.numbers import count
from loop.runlog.reader import RunLog
from loop.runlog.records import Ancestor
from loop.task.load import Task


@dataclass(frozen=True)
class NextRound:
    task: Task
    ancestors: list[Ancestor]
    exposure: Exposure
    """What the winner has seen besides the rows of A and B."""
    examples: list[str]
    """The winner's, by id in A."""


def next_round(log: RunLog, corrections: Path | None, add: Path | None) -> NextRound:
    require_classifier(log)
    metadata, notices = log.metadata, list[str]()
    if metadata.rows is None:
        raise LoopError(f"{log.path} holds no rows, so no round can follow it")
    spec, before = logged_spec(metadata), metadata.rows
    mended = corrected(metadata, corrections, notices) if corrections else before
    exposure = _earlier_exposure(log)
    rows = with_added(mended, add, metadata, exposure, notices) if add else mended
    added = {split: len(rows[split]) - len(before[split]) for split in rows}
    ancestor = Ancestor(
        run_id=metadata.run_id,
        log=log.path.name,
        best_iteration=log.best,
        prompts_scored_on_c=sum("C" in step.scores for step in log.iterations),
        corrected={s: sum(x != y for x, y in zip(before[s], mended[s], strict=True)) for s in rows},
        added=added,
    )
    if add and spec.data.test_note and (more := ancestor.added["C"]):
        note = f"{spec.data.test_note} Since then, {count(more, 'row')} came from {add.name}."
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test_note": note})})
    if add:  # The task vouched for its own rows alone.
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"public": False})})
    # An older run may have split near-duplicates, and a new row may have twins in two splits.
    tuned = Exposure(seen_rows([*rows["A"], *rows["B"]]))
    rows = rows | {"C": untuned(rows["C"], tuned, "the winner", "--add gives new rows", notices)}
    files = [path for path in (log.path, corrections, add) if path]
    winner = log.iterations[log.best]
    task = Task(spec, winner.prompt, metadata.without_rows(), rows, notices, files)
    return NextRound(task, [*metadata.ancestors, ancestor], exposure, winner.examples)


def plan_next(
    log: RunLog,
    following: NextRound,
    model: ModelSpec | None,
    proposer: ProposerSpec | None,
    settings: Settings,
) -> tuple[Task, RunPlan]:
    """With the log's own models, examples and calibration, unless others are given."""
    logged = log.metadata
    name = trusted(logged.run_id, "model", logged.model) if model is None else model
    classifier = resolve_model(name, settings.cache_name)
    kept = {"examples": logged.examples, "calibrate": logged.calibrate or bool(logged.calibrates)}
    if classifier.name == logged.model:
        settings = settings.model_copy(
            update={k: getattr(settings, k) or v for k, v in kept.items()}
        )
    if proposer is None and logged.proposer not in (None, logged.model, logged.optimizer):
        proposer = trusted(logged.run_id, "proposer", logged.proposer or "")
    source = resolve_proposer(proposer, classifier, examples=settings.examples)
    plan = plan_run(following.task, classifier, source, settings)
    inherited = {"ancestors": following.ancestors, "start_examples": following.examples}
    metadata = plan.metadata.model_copy(update=inherited)
    return following.task, replace(plan, metadata=with_exposure(metadata, following.exposure))


def _earlier_exposure(log: RunLog) -> Exposure:
    """Of the prompt that the first round began with, or of one that was imported."""
    metadata = log.metadata
    logged = Exposure.logged(metadata.tuned_on, metadata.public)
    if metadata.ancestors:
        return logged
    return logged | recall(metadata.start_prompt, [log.path.parent])
