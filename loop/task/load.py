"""A task, read, validated and split."""

from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.runlog.records import Row, Split
from loop.task.download import locate
from loop.task.rows import SourceRow, labelled_rows, row_numbers
from loop.task.spec import Source, TaskSpec, find_task, read_spec, read_start_prompt
from loop.task.splits import B_SHARE, C_SHARE, carve, shuffled
from loop.task.tables import read_table


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    prompt: str
    rows: dict[Split, list[Row]]
    notices: list[str]


def load_task(task: str | Path, seed: int) -> Task:
    folder = find_task(task)
    return split_task(folder, read_spec(folder), seed)


def split_task(folder: Path, spec: TaskSpec, seed: int) -> Task:
    prompt = read_start_prompt(folder, spec)
    notices: list[str] = []

    def read(source: Source) -> list[SourceRow]:
        path = locate(source, folder, spec.name)
        table = read_table(path, [spec.text_column], spec.data.encoding, spec.data.sheet)
        notices.extend(table.notices)
        return labelled_rows(table, spec, notices)

    train = read(spec.data.train)
    if spec.data.test:
        test = read(spec.data.test)
        train = _without(train, test, notices)
    else:
        train, test = carve(train, spec.primary_axis, C_SHARE, seed)
    a, b = carve(train, spec.primary_axis, B_SHARE, seed)
    rows: dict[Split, list[Row]] = {
        "A": shuffled(a, f"{seed}"),
        "B": shuffled(b, f"{seed}"),
        # Without the seed, so that runs on one test file share C's hash.
        "C": shuffled(test, ""),
    }
    if not all(rows.values()):
        sizes = ", ".join(f"{split} {len(part)}" for split, part in rows.items())
        raise LoopError(f"too few distinct rows per label to fill all three splits ({sizes})")
    notices += _unmeasured_axes(spec, rows)
    return Task(spec, prompt, rows, notices)


def _without(train: list[SourceRow], test: list[SourceRow], notices: list[str]) -> list[SourceRow]:
    held_out = {row.key for row in test}
    if shared := [row.number for row in train if row.key in held_out]:
        notices.append(
            f"left train {row_numbers(shared)} out of A and B: the text is also in the test file"
        )
    return [row for row in train if row.key not in held_out]


def _unmeasured_axes(spec: TaskSpec, rows: dict[Split, list[Row]]) -> list[str]:
    notices = []
    for name, axis in spec.axes.items():
        splits = [s for s in rows if s == "C" or axis.role != "guardrail"]
        if missing := [s for s in splits if not any(name in row.labels for row in rows[s])]:
            notices.append(f"{name} is not measured on {', '.join(missing)}: no row has its label")
    return notices
