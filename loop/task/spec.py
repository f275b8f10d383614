"""The task file, `task.toml`."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from loop.errors import LoopError, explain
from loop.folders import bundled_folder
from loop.runlog.prompt_text import frozen_span, text_key
from loop.runlog.records import Axis, Role
from loop.task.limits import MAX_LABEL_CHARS, MAX_LABELS
from loop.task.text_files import read_prompt, read_text

DEFAULT_TASK = "defense-news"
TASK_FILE = "task.toml"

Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(_Section):
    """A file beside the task file, or a pinned download."""

    path: str | None = None
    url: str | None = Field(default=None, pattern=r"^https?://")
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.path) == bool(self.url) or bool(self.url) != bool(self.sha256):
            raise ValueError("give a file name, or both url and sha256")
        return self


class DataSpec(_Section):
    train: Source
    test: Source | None = None
    test_note: str | None = None
    credit: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class AxisSpec(_Section):
    role: Role
    labels: list[Label] = Field(min_length=2, max_length=MAX_LABELS)
    columns: list[str] = []
    frozen_block: str | None = Field(default=None, min_length=1)

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: list[str]) -> list[str]:
        keys = [text_key(label) for label in labels]
        if repeated := [label for label in labels if keys.count(text_key(label)) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice, letter case and spaces aside")
        return labels


class TaskSpec(_Section):
    format_version: int = Field(default=1, ge=1, le=1)
    name: str = Field(min_length=1)
    prompt: str = "prompt.md"
    text_column: str = "text"
    id_column: str | None = None
    data: DataSpec
    axes: dict[str, AxisSpec]

    @field_validator("axes")
    @classmethod
    def _one_primary(cls, axes: dict[str, AxisSpec]) -> dict[str, AxisSpec]:
        if [axis.role for axis in axes.values()].count("primary") != 1:
            raise ValueError('exactly one axis must have role = "primary"')
        return axes

    @property
    def primary_axis(self) -> str:
        return next(name for name, axis in self.axes.items() if axis.role == "primary")

    @property
    def logged_axes(self) -> dict[str, Axis]:
        return {name: Axis.model_validate(dict(axis)) for name, axis in self.axes.items()}


def find_task(task: str | Path) -> Path:
    """The task's folder. A folder of the user's wins over a bundled task of the same name."""
    given = Path(task)
    if given.name == TASK_FILE and given.is_file():
        return given.parent
    bundled = {
        path.parent.name: path.parent
        for path in bundled_folder("loop", "data").glob(f"*/{TASK_FILE}")
    }
    if (given / TASK_FILE).is_file():
        return given
    if str(task) in bundled:
        return bundled[str(task)]
    raise LoopError(
        f"{task} is neither a folder with a {TASK_FILE} nor a bundled task "
        f"({', '.join(sorted(bundled))}). `loop init` makes a task from a table"
    )


def read_spec(folder: Path) -> TaskSpec:
    path = folder / TASK_FILE
    try:
        return TaskSpec.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise LoopError(f"{path}: {error}") from None
    except ValidationError as error:
        raise LoopError(f"{path}: {explain(error)}") from None


def read_start_prompt(folder: Path, spec: TaskSpec) -> str:
    prompt = read_prompt(folder / spec.prompt)
    for name, axis in spec.axes.items():
        if axis.frozen_block and not frozen_span(prompt, axis.frozen_block):
            raise LoopError(
                f"no line of {folder / spec.prompt} starts with {axis.frozen_block!r}, "
                f"which axes.{name}.frozen_block names"
            )
    return prompt
