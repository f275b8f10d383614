"""A task, read, validated and split."""

from dataclasses import dataclass
from pathlib import Path

from loop.axes.axis import labels_in
from loop.errors import LoopError
from loop.runlog.records import Row, Split
from loop.runlog.setup import ClassifierSetup
from loop.tables import read_table
from loop.task.advice import group_notices, label_notices
from loop.task.classifier_setup import read_setup, unfilled_notices
from loop.task.download import locate
from loop.task.drift import drift_notice
from loop.task.rows import SourceRow, labelled_rows
from loop.task.spec import Source, TaskSpec, find_task, read_spec
from loop.task.splits import divide
from loop.task.start_prompt import read_start_prompt


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    prompt: str
    setup: ClassifierSetup
    rows: dict[Split, list[Row]]
    notices: list[str]
    data_files: list[Path]


def load_task(task: str | Path, seed: int) -> Task:
    folder = find_task(task)
    return split_task(folder, read_spec(folder), seed)


def split_task(folder: Path, spec: TaskSpec, seed: int) -> Task:
    notices, files = list[str](), list[Path]()
    prompt = read_start_prompt(folder, spec, notices)
    setup = read_setup(folder, spec, prompt)
    notices += unfilled_notices(spec, prompt, setup) + label_notices(spec)

    def read(source: Source, *, is_test: bool) -> list[SourceRow]:
        files.append(locate(source, folder, spec.name))
        table = read_table(files[-1], spec.texts, spec.data.encoding, spec.data.sheet)
        notices.extend(table.notices)
        rows = labelled_rows(table, spec, setup, notices, is_test=is_test)
        if not is_test:
            notices.extend(group_notices(table, spec))
        return rows

    train = read(spec.data.train, is_test=False)
    test = read(spec.data.test, is_test=True) if spec.data.test else []
    try:
        rows = divide(train, test, spec, seed, notices)
    except LoopError as error:
        raise LoopError(f"{files[0]}, {error}") from None
    if not all(rows.values()):
        sizes = ", ".join(f"{split} {len(part)}" for split, part in rows.items())
        units = "groups" if spec.group_column else "distinct rows per label"
        causes = [text for text in notices if "left train" in text or "near-duplicate" in text]
        too_few = f"too few {units} to fill all three splits ({sizes})"
        raise LoopError("; ".join([too_few, *causes[-2:]]))
    notices += _unmeasured_axes(spec, rows) + _absent_labels(spec, rows)
    notices += filter(None, [drift_notice(rows)])
    return Task(spec, prompt, setup, rows, notices, files)


def _unmeasured_axes(spec: TaskSpec, rows: dict[Split, list[Row]]) -> list[str]:
    notices = []
    for name, axis in spec.axes.items():
        splits = [s for s in rows if s == "C" or axis.role != "guardrail"]
        if missing := [s for s in splits if not any(name in row.labels for row in rows[s])]:
            notices.append(f"{name} is not measured on {', '.join(missing)}: no row has its label")
    return notices


def _absent_labels(spec: TaskSpec, rows: dict[Split, list[Row]]) -> list[str]:
    """Refuses a task whose scores would mean nothing."""
    present = {
        split: {label for row in part for label in labels_in(row.labels[spec.primary_axis])}
        for split, part in rows.items()
    }
    for label in filter(None, [spec.objective.label, *spec.objective.floors]):
        if label not in present["B"]:
            raise LoopError(
                f"the objective rests on {label!r}, and no row of B has that label, so no prompt "
                "could be chosen; add rows that have it"
            )
    unseen = sorted(present["C"] - present["A"] - present["B"])
    names = ", ".join(map(repr, unseen[:10]))
    if unseen and len(unseen) == len(present["C"]):
        raise LoopError(
            f"C's labels ({names}) occur in no row of A or B, so a verdict would mean nothing; "
            "spell the labels of the train and test rows alike"
        )
    if not unseen:
        return []
    return [f"C has labels that no row of A or B has, so no edit can learn them: {names}"]
