"""The task of the next round: a log's winner and rows, with corrected labels and new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loop.decide.next_round.corrections import corrected
from loop.errors import LoopError
from loop.inference.logged import require_classifier, trusted
from loop.models.resolution import ModelSpec, resolve_model
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.proposers.sources import ProposerSpec, resolve_proposer
from loop.optimize.settings import Settings
from loop.present.numbers import count
from loop.runlog.reader import RunLog
from loop.runlog.records import Ancestor, Row, RunMetadata, Split
from loop.tables import read_table
from loop.task.load import Task
from loop.task.rows import SourceRow, duplicate_key, labelled_rows, row_numbers
from loop.task.spec import AxisSpec, DataSpec, ObjectiveSpec, Source, TaskSpec
from loop.task.splits import divide
from loop.words import text_key

Splits = dict[Split, list[Row]]


@dataclass(frozen=True)
class NextRound:
    task: Task
    ancestors: list[Ancestor]


def next_round(log: RunLog, corrections: Path | None, add: Path | None) -> NextRound:
    require_classifier(log)
    metadata, notices = log.metadata, list[str]()
    if metadata.rows is None:
        raise LoopError(f"{log.path} holds no rows, so no round can follow it")
    spec, before = _spec_of(metadata), metadata.rows
    mended = corrected(metadata, corrections, notices) if corrections else before
    rows = _with_added(mended, add, spec, metadata, notices) if add else mended
    ancestor = Ancestor(
        run_id=metadata.run_id,
        log=log.path.name,
        best_iteration=log.best,
        prompts_scored_on_c=sum("C" in step.scores for step in log.iterations),
        corrected={s: sum(x != y for x, y in zip(before[s], mended[s], strict=True)) for s in rows},
        added={split: len(rows[split]) - len(before[split]) for split in rows},
    )
    if add and spec.data.test_note and (more := ancestor.added["C"]):
        note = f"{spec.data.test_note} Since then, {count(more, 'row')} came from {add.name}."
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test_note": note})})
    if add:  # The task vouched for its own rows alone.
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"public": False})})
    files = [path for path in (log.path, corrections, add) if path]
    winner = log.iterations[log.best].prompt
    task = Task(spec, winner, metadata.without_rows(), rows, notices, files)
    return NextRound(task, [*metadata.ancestors, ancestor])


def plan_next(
    log: RunLog,
    following: NextRound,
    model: ModelSpec | None,
    proposer: ProposerSpec | None,
    settings: Settings,
) -> tuple[Task, RunPlan]:
    """With the log's own classifier and proposer, unless others are given."""
    logged = log.metadata
    name = trusted(logged.run_id, "model", logged.model) if model is None else model
    classifier = resolve_model(name, settings.cache_name)
    if proposer is None and logged.proposer not in (None, logged.model):
        proposer = trusted(logged.run_id, "proposer", logged.proposer or "")
    plan = plan_run(following.task, classifier, resolve_proposer(proposer, classifier), settings)
    metadata = plan.metadata.model_copy(update={"ancestors": following.ancestors})
    return following.task, replace(plan, metadata=metadata)


def _spec_of(metadata: RunMetadata) -> TaskSpec:
    """As far as a log tells of its task file."""
    columns = metadata.columns
    axes = {
        name: AxisSpec.model_construct(
            **dict(axis),
            columns=columns.labels.get(name, []),
            separator=columns.separators.get(name),
            names=columns.names.get(name, {}),
            one_hot=name in columns.one_hot,
        )
        for name, axis in metadata.axes.items()
    }
    return TaskSpec.model_construct(
        name=metadata.task or "task",
        text_column=next(iter(columns.texts), "text"),
        text_columns=metadata.text_columns,
        id_column=columns.id,
        notes_column=columns.notes,
        group_column=columns.group,
        time_column=columns.time,
        split_column=columns.split,
        data=DataSpec(
            train=Source(path="-"),
            test_note=metadata.test_note,
            credit=metadata.credit,
            public=metadata.public,
        ),
        objective=ObjectiveSpec(**dict(metadata.objective)),
        axes=axes,
    )


def _with_added(
    rows: Splits, path: Path, spec: TaskSpec, metadata: RunMetadata, notices: list[str]
) -> Splits:
    """A new row joins its group, or goes where its column says, or is split as a task's are."""
    table = read_table(path, spec.texts)
    notices += table.notices
    optional = {"id_column": spec.id_column, "time_column": spec.time_column}
    absent = {key: None for key, name in optional.items() if name and table.find(name) is None}
    spec = spec.model_copy(update=absent)
    if spec.group_column:
        table.require(spec.group_column)
    old = [_as_source(row, split) for split, part in rows.items() for row in part]
    read = labelled_rows(table, spec, metadata, notices, is_test=True)
    known = {row.key for row in old}
    if repeats := [row.number for row in read if row.key in known]:
        notices.append(
            f"{path.name}: left out {row_numbers(repeats)}, which the log has already; "
            "--corrections changes a label"
        )
    new = _with_own_ids([row for row in read if row.key not in known], old)
    homes = {row.group: row.split for row in old if row.group}
    new = [replace(row, split=homes.get(text_key(row.group), row.split)) for row in new]
    seed = metadata.seed or 0
    try:
        unplaced = [row for row in new if not row.split]
        carved = divide(unplaced, [], spec.model_copy(update={"split_column": None}), seed, notices)
        places = {row.id: split for split, part in carved.items() for row in part}
        placed = [replace(row, split=row.split or places.get(row.id, "")) for row in new]
        return _joined(rows, old, [row for row in placed if row.split], spec, seed, notices)
    except LoopError as error:
        raise LoopError(f"{path}, {error}") from None


def _joined(
    rows: Splits,
    old: list[SourceRow],
    new: list[SourceRow],
    spec: TaskSpec,
    seed: int,
    notices: list[str],
) -> Splits:
    """Every row now names its split, so `divide` only checks and orders them."""
    named = spec.model_copy(update={"split_column": spec.split_column or "its split"})
    joined = divide([*old, *new], [], named, seed, notices)
    ids = {row.id for row in new}
    added = {split: [row for row in part if row.id in ids] for split, part in joined.items()}
    sizes = ", ".join(f"{split} {len(part):,}" for split, part in added.items())
    notices.append(f"added rows: {sizes}. Every earlier row keeps its split")
    # Mixed in, so that any leading part of A and B is still a random sample.
    return {s: joined[s] if added[s] else rows[s] for s in rows}


def _as_source(row: Row, split: Split) -> SourceRow:
    key, notes, group = duplicate_key(row.text), row.notes or "", row.group or ""
    return SourceRow(0, row.id, row.text, row.fields, row.labels, key, notes, group, "", split)


def _with_own_ids(new: Sequence[SourceRow], old: Sequence[SourceRow]) -> list[SourceRow]:
    taken, renamed = {row.id for row in old}, []
    for row in new:
        name = row.id
        while name in taken:
            name += f"#{row.number}"
        taken.add(name)
        renamed.append(replace(row, id=name))
    return renamed
