"""The prompts and the labelled rows that a user gives to `versus` and `recheck`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loop.errors import LoopError
from loop.inference.seen_rows import Exposure, exposure_of_iteration, recall
from loop.options import Option
from loop.runlog.reader import RunLog, log_kind, read_log
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup
from loop.tables.reading import read_table
from loop.tables.text_files import read_prompt
from loop.task.rows import labelled_rows
from loop.task.spec import TaskSpec
from loop.task.splits import shuffled

_WITH_ITERATION = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)


@dataclass(frozen=True)
class GivenPrompt:
    source: str
    text: str
    exposure: Exposure
    log: RunLog | None = None
    iteration: int = 0


def given_prompt(name: str | None, near: Sequence[Path], notices: list[str]) -> GivenPrompt | None:
    """A file, a log or `LOG:N`. The log that a file was exported from is sought `near` too."""
    if name is None:
        return None
    path, iteration = Path(name), None
    if not path.exists() and (numbered := _WITH_ITERATION.fullmatch(name)):
        path, iteration = Path(numbered[1]), int(numbered[2])
    if iteration is None and log_kind(path) is None:
        text = read_prompt(path, notices)
        return GivenPrompt(path.name, text, recall(text, [path.parent, *near]))
    log = read_log(path)
    if not log.iterations:
        raise LoopError(f"{path} has no scored prompt yet")
    if iteration is None:
        iteration = log.best
    if iteration >= len(log.iterations):
        raise LoopError(
            f"{path} has no iteration {iteration}; its last is {len(log.iterations) - 1}"
        )
    text, exposure = log.iterations[iteration].prompt, exposure_of_iteration(log, iteration)
    return GivenPrompt(f"{path.name}:{iteration}", text, exposure, log, iteration)


def rows_of_test_file(
    path: Path, spec: TaskSpec, setup: ClassifierSetup, notices: list[str]
) -> list[Row]:
    table = read_table(path, spec.texts)
    notices += table.notices
    if spec.id_column and table.find(spec.id_column) is None:
        spec = spec.model_copy(update={"id_column": None})
    return shuffled(labelled_rows(table, spec, setup, notices, is_test=True), "")


def _checked_rows(rows: int) -> int:
    if rows < 1:
        raise LoopError(f"--rows is at least 1, and not {rows}")
    return rows


Margin = Annotated[float | None, Option("The largest drop that still counts as `not_worse`.", "F")]


def checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 <= margin < 1:
        raise LoopError(f"the margin is in the objective's units, such as 0.02, and not {margin}")
    return margin or None
