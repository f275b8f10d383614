"""Makes a command from a public function, and from a printer that shows the function's result.

The function declares the options and the help, as `loop.options` describes. The printer's first
parameter is that function with the user's arguments bound. Its other parameters are options of
the command line alone, such as `--json`, and its docstring adds to the help.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import typer
from typer.core import TyperGroup

import loop
from loop.options import Argument, Option

Printer = TypeVar("Printer", bound=Callable[..., None])
Call = partial
AsJson = Annotated[bool, Option("Print the result as JSON.", flag="--json")]

# Every command exits with one of these. A mistake of any kind is an error, never a finding.
PASSED, ERROR, NOT_PASSED = 0, 1, 2
APP_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


class Program(TyperGroup):
    """The root of a program. Its usage errors exit with 1, as 2 would tell CI of a finding."""

    def make_context(self, *arguments: Any, **keywords: Any) -> Any:
        with _usage_is_an_error():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: Any) -> Any:
        with _usage_is_an_error():
            return super().invoke(ctx)


@contextmanager
def _usage_is_an_error() -> Iterator[None]:
    try:
        yield
    except typer.TyperException as error:
        error.exit_code = ERROR
        raise


class Commands:
    """The commands of one module. Only the one that is asked for imports its feature."""

    def __init__(self) -> None:
        self._declared: dict[str, tuple[str | None, Callable[..., None], dict[str, Any]]] = {}
        self._groups: dict[str, dict[str, Any]] = {}

    def add(self, name: str, function: str | None, **settings: Any) -> Callable[[Printer], Printer]:
        """Declares the printer of `loop.FUNCTION`, or with `None` a command that is all its own."""

        def declare(printer: Printer) -> Printer:
            self._declared[name] = function, printer, settings
            return printer

        return declare

    def add_group(self, name: str, **settings: Any) -> None:
        """Declares the command whose subcommands are added as `NAME SUBCOMMAND`."""
        self._groups[name] = settings

    def build(self, name: str) -> Any:
        holder = app = typer.Typer(**APP_SETTINGS)
        if name in self._groups:
            app = typer.Typer(no_args_is_help=True, **self._groups[name])
            holder.add_typer(app, name=name)
        for declared, (function, printer, settings) in self._declared.items():
            words = declared.split()
            if words[0] == name:
                callback = as_command(getattr(loop, function) if function else None, printer)
                app.command(words[-1], **settings)(callback)
        return typer.main.get_group(holder).commands[name]


def as_command(function: Callable[..., Any] | None, printer: Callable[..., None]) -> Any:
    """Returns a callback for Typer that has the options of both."""
    own = dict(inspect.signature(printer).parameters)
    declared: dict[str, inspect.Parameter] = {}
    if function:
        del own[next(iter(own))]
        offered = inspect.signature(function).parameters.items()
        declared = {name: each for name, each in offered if _option_of(each) and name not in own}

    def command(**given: Any) -> None:
        chosen = {name: value for name in declared if (value := given.pop(name)) is not None}
        printer(*([partial(function, **chosen)] if function else []), **given)

    parameters = [_for_typer(each) for each in (declared | own).values()]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    summary = (inspect.getdoc(function) or "").split("\n\n")[0] if function else None
    command.__doc__ = "\n\n".join(filter(None, [summary, inspect.getdoc(printer)]))
    return command


def _option_of(parameter: inspect.Parameter) -> Option | None:
    notes = getattr(parameter.annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Option)), None)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
    if (option := _option_of(parameter)) is None:
        return parameter
    types = _members(get_args(parameter.annotation)[0])
    shown: dict[str, Any] = {"help": option.help, "metavar": option.metavar, **option.limits}
    if any(get_origin(each) is PathLike for each in types):
        shown["callback"] = _refuse_empty
    flag = option.flag or f"--{parameter.name.replace('_', '-')}"
    info = typer.Argument(**shown) if isinstance(option, Argument) else typer.Option(flag, **shown)
    default = None if parameter.default == () else parameter.default
    return parameter.replace(annotation=Annotated[_typed_as(types) | None, info], default=default)


def _members(annotation: Any) -> list[Any]:
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    return [each for each in members if each is not NoneType]


def _typed_as(types: list[Any]) -> Any:
    """What a user can type for a parameter that may also take paths, functions or tables."""
    if any(get_origin(each) in (Sequence, Iterable, list) for each in types):
        return list[str]
    first = types[0]
    return first if first in (bool, int, float) or get_origin(first) is Literal else str


def _refuse_empty(path: str | list[str] | None) -> str | list[str] | None:
    """An unset shell variable must not stand for a default, or turn a check off."""
    if path == "" or (isinstance(path, list) and "" in path):
        raise typer.BadParameter("it cannot be empty")
    return path


def version_option(program: str) -> Any:
    def show(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            print(f"{program} {version('loop-replay')}")
            raise typer.Exit

    return typer.Option("--version", callback=show, is_eager=True, help="Show the version.")
