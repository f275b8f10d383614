"""Declares the options of a command, once, on the public function that does its work.

A parameter that is annotated with an `Option` or an `Argument` is on the command line too, and
the first paragraph of the function's docstring is the command's help. `loop.cli.builder` reads
these. Applications import this module through `loop.resolve`, so it loads no library.
"""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

if TYPE_CHECKING:
    from inspect import Parameter

Function = TypeVar("Function", bound=Callable[..., Any])
AnyPath = str | PathLike[str]
# A file, a DataFrame or a list of dicts.
Rows = Any
AnyTable = AnyPath | Rows


class Option:
    """A flag, with its help and the word that stands for its value there.

    The flag is the parameter's name with hyphens, unless `flag` gives another.
    """

    def __init__(
        self, help: str, metavar: str | None = None, *, flag: str | None = None, **limits: int
    ) -> None:
        self.help, self.metavar, self.flag, self.limits = help, metavar, flag, limits


class Argument(Option):
    """A word on the command line that is known by its position."""


TaskName = Annotated[AnyTable, Argument("A folder with a task.toml, or a bundled task.", "TASK")]
LogPath = Annotated[AnyPath, Argument("A run log.", "LOG")]
NewLog = Annotated[AnyPath | None, Option("The log to write. Default: a new one in runs/.", "LOG")]
LogBeside = Annotated[
    AnyPath | None, Option("The log to write. Default: a new one beside LOG.", "LOG")
]
TextColumns = Annotated[
    str | Sequence[str] | None,
    Option("The text column, if it is not the task's. Repeatable.", "COL"),
]
Encoding = Annotated[str | None, Option("The input file's encoding.", "NAME")]
SheetName = Annotated[str | None, Option("The sheet to read from a workbook.", "NAME")]
JunitFile = Annotated[AnyPath | None, Option("Write JUnit XML to this file.", "FILE")]
MarkdownFile = Annotated[AnyPath | None, Option("Write a Markdown summary to this file.", "FILE")]
DryRun = Annotated[bool, Option("Only show the changes.")]


def takes(source: Any, *names: str, defaults: bool = True) -> Callable[[Function], Function]:
    """Spells out a function's `**keywords` in its signature, for `help()` and the command line.

    They are the fields of a `SettingsGroup`, or the keywords of a function or a class: all of
    them, or those that are named. Without `defaults`, a field's help gives no default.
    """
    from inspect import signature

    def spell_out(function: Function) -> Function:
        declared = signature(function)
        *own, _ = declared.parameters.values()
        if hasattr(source, "model_fields"):
            offered = list(_fields(source, defaults))
        else:
            offered = [p for p in signature(source).parameters.values() if p.kind is p.KEYWORD_ONLY]
        added = [each for each in offered if each.name in names or not names]
        vars(function)["__signature__"] = declared.replace(parameters=[*own, *added])
        return function

    return spell_out


def _fields(group: Any, defaults: bool) -> Iterator["Parameter"]:
    """Each defaults to `None`, so that the group can tell a setting that was left out."""
    from inspect import Parameter

    for name, field in group.model_fields.items():
        help = " ".join((field.description or "").split())
        if defaults and field.default:
            help += f" Default: {field.default:,}."
        annotation = Annotated[field.annotation | None, Option(help, field.title)]  # type: ignore[name-defined]
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
