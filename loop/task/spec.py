"""Defines and reads `task.toml`, and rebuilds as much of it as a run's log records."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

import tomli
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
from loop.installation import bundled_folder
from loop.runlog.records import RunMetadata
from loop.runlog.setup import AxisSettings, ObjectiveSettings, ReplySettings, SourceColumns, Swap
from loop.tables.table import column_key
from loop.tables.text_files import MAX_LABEL_CHARS, MAX_LABELS, read_text
from loop.text import text_key

DEFAULT_TASK = "defense-news"
TASK_FILE = "task.toml"
_LARGEST_VALUE = 1e15

Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)
]


class SettingsGroup(BaseModel):
    """A group of options. A field's docstring is its flag's help, and its title the metavar."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """Validates the options, among which `None` stands for the default."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise LoopError(explain(error)) from None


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
    public: bool = Field(default=False, strict=True)
    """Whether published pages may show these rows."""


class AxisSpec(AxisSettings, _Section):
    labels: list[Label] = Field(min_length=2, max_length=MAX_LABELS)
    columns: list[str] = []
    separator: str | None = Field(default=None, min_length=1)
    names: dict[str, Label] = {}
    """The label that each code in the table stands for."""
    one_hot: bool = False
    """Whether `columns` holds a 0/1 column for each label, in the order of `labels`."""

    @model_validator(mode="before")
    @classmethod
    def _implied_labels(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or "labels" in keys:
            return keys
        if keys.get("one_hot") and "columns" in keys:
            return keys | {"labels": keys["columns"]}
        if isinstance(names := keys.get("names"), dict):
            return keys | {"labels": list(dict.fromkeys(map(str, names.values())))}
        return keys

    @model_validator(mode="after")
    def _columns_fit_labels(self) -> Self:
        if self.one_hot and len(set(map(column_key, self.columns))) != len(self.labels):
            raise ValueError("one_hot needs `columns` to name one column for each label")
        if self.one_hot and (self.names or self.separator):
            raise ValueError("one_hot columns hold 0 or 1, so they take no names or separator")
        if unknown := [name for name in self.names.values() if name not in self.labels]:
            raise ValueError(f"names: {unknown[0]!r} is not among the labels")
        return self

    @model_validator(mode="after")
    def _values_fit_labels(self) -> Self:
        if self.values is None:
            return self
        if self.kind != "ordinal":
            raise ValueError('values needs kind = "ordinal"')
        if len(self.values) != len(self.labels) or not _is_scale(self.values):
            raise ValueError("values needs a number for each label, in rising or falling order")
        return self

    @property
    def scale(self) -> list[float] | None:
        """Returns the number of each label of a scale: the given one, its own, or its code's."""
        if self.values or self.kind != "ordinal":
            return self.values
        codes = {name: code for code, name in self.names.items()}
        for spellings in (self.labels, [codes.get(label, "") for label in self.labels]):
            with suppress(ValueError):
                if _is_scale(numbers := [*map(float, spellings)]):
                    return numbers
        return None

    @model_validator(mode="after")
    def _separates_several(self) -> Self:
        if self.separator and self.kind != "multi":
            raise ValueError('separator needs kind = "multi"')
        return self

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: list[str]) -> list[str]:
        uses = Counter(map(text_key, labels))
        if repeated := [label for label in labels if uses[text_key(label)] > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice, letter case and spaces aside")
        return labels


def _is_scale(numbers: list[float]) -> bool:
    steps = [after - before for before, after in pairwise(numbers)]
    is_ordered = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return is_ordered and all(abs(number) < _LARGEST_VALUE for number in numbers)


class ObjectiveSpec(ObjectiveSettings, _Section):
    pass


class ReplySpec(ReplySettings, _Section):
    own_schema: None = None
    schema_file: str | None = Field(default=None, alias="schema")


class SwapSpec(_Section):
    """A pairwise judge is asked in both orders. Each label picks the column at its own place."""

    columns: list[str] = Field(min_length=2, max_length=2)
    labels: list[Annotated[list[Label], Field(min_length=2, max_length=2)]] = Field(min_length=1)
    """These are the pairs of labels that mirror each other. A single pair needs no outer list."""

    @field_validator("labels", mode="before")
    @classmethod
    def _one_pair(cls, given: Any) -> Any:
        is_flat = isinstance(given, list) and not any(isinstance(each, list) for each in given)
        if is_flat and len(given) != 2:
            raise ValueError(
                'give two labels, or a list of such pairs: [["A>B", "B>A"], ["A>>B", "B>>A"]]'
            )
        return [given] if is_flat else given

    @property
    def record(self) -> Swap:
        labels = self.labels if len(self.labels) > 1 else self.labels[0]
        return Swap.model_validate({"columns": self.columns, "labels": labels})


class TaskSpec(_Section):
    format_version: int = Field(default=1, ge=1, le=1)
    name: str = Field(min_length=1)
    prompt: str = "prompt.md"
    text_column: str = "text"
    text_columns: list[str] = []
    template: str | None = None
    request: str | None = None
    """The body that the application sends. Its instructions are the start prompt."""
    instructions: str | None = Field(default=None, min_length=1)
    """This is the dotted path to the text of the request that the loop edits."""
    id_column: str | None = None
    notes_column: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    split_column: str | None = None
    data: DataSpec
    objective: ObjectiveSpec = ObjectiveSpec()
    reply: ReplySpec = ReplySpec()
    swap: SwapSpec | None = None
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
    def prompt_file(self) -> str:
        """Names the file of the start prompt, which is the request unless a prompt is given."""
        return (
            self.request if self.request and "prompt" not in self.model_fields_set else self.prompt
        )

    @property
    def texts(self) -> list[str]:
        """Names the columns that the classifier reads."""
        return self.text_columns or [self.text_column]

    @property
    def source_columns(self) -> SourceColumns:
        """Returns what a log keeps so that more rows can be read as these were."""
        axes = self.axes.items()
        return SourceColumns(
            texts=self.texts,
            id=self.id_column,
            notes=self.notes_column,
            group=self.group_column,
            time=self.time_column,
            split=self.split_column,
            labels={name: axis.columns for name, axis in axes if axis.columns},
            separators={name: axis.separator for name, axis in axes if axis.separator},
            names={name: axis.names for name, axis in axes if axis.names},
            one_hot=[name for name, axis in axes if axis.one_hot],
        )

    @model_validator(mode="after")
    def _columns_have_one_job(self) -> Self:
        if self.text_columns and "text_column" in self.model_fields_set:
            raise ValueError("give text_column or text_columns, not both")
        if self.split_column and self.time_column:
            raise ValueError("give split_column or time_column, not both")
        texts = [column_key(name) for name in self.texts]
        if len(set(texts)) < len(texts):
            raise ValueError("text_columns: a column is listed twice")
        primary = self.axes[self.primary_axis].columns or [self.primary_axis]
        for name in filter(None, [*primary, self.notes_column]):
            if column_key(name) in texts:
                raise ValueError(f"the column {name!r} holds answers, so it cannot be a text too")
        return self

    @model_validator(mode="after")
    def _request_is_whole(self) -> Self:
        reply = self.reply
        keys = {"template": self.template, "reply.schema": reply.schema_file} | {
            f"reply.{key}": getattr(reply, key) for key in ("max_tokens", "temperature", "effort")
        }
        if self.request and (given := [key for key, value in keys.items() if value is not None]):
            raise ValueError(
                f"{given[0]}: the request is sent as it is, so set that in {self.request}"
            )
        if self.instructions and not self.request:
            raise ValueError("instructions names a text of the request, so it needs `request`")
        if reply.format == "tool" and not self.request:
            raise ValueError('reply.format = "tool" needs `request`, the body that holds the tool')
        return self

    @model_validator(mode="after")
    def _swap_fits(self) -> Self:
        if self.swap is None:
            return self
        axis = self.axes[self.primary_axis]
        if axis.kind == "multi":
            raise ValueError('swap: a judge gives one label, and the primary axis is "multi"')
        paired = [label for pair in self.swap.labels for label in pair]
        for key, given, known, what in (
            ("columns", self.swap.columns, self.text_columns, "text_columns"),
            ("labels", paired, axis.labels, f"axes.{self.primary_axis}.labels"),
        ):
            if repeated := [name for name in given if given.count(name) > 1]:
                raise ValueError(f"swap.{key}: {repeated[0]!r} is listed twice")
            if unknown := [name for name in given if name not in known]:
                raise ValueError(f"swap.{key}: {unknown[0]!r} is not among {what}")
        return self


def find_task(task: str | Path) -> Path:
    """Finds a task's folder. A folder of the user's wins over a bundled task of the same name."""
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
    return parse_spec(read_text(path), str(path))


def parse_spec(text: str, source: str) -> TaskSpec:
    try:
        return TaskSpec.model_validate(tomli.loads(text))
    except ValidationError as error:
        raise LoopError(f"{source}: {explain(error)}") from None
    except RecursionError:
        raise LoopError(f"{source}: its values are nested too deeply") from None
    except ValueError as error:
        raise LoopError(f"{source}: {error}") from None


def logged_spec(metadata: RunMetadata) -> TaskSpec:
    """Rebuilds as much of a task file as its log tells, so that more rows can be read alike."""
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
