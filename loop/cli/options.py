"""Arguments that several commands share, and the flags that a run's settings become."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from loop.models.resolution import model_choices
from loop.optimize.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])

Task = Annotated[
    str, typer.Argument(metavar="TASK", help="A folder with a task.toml, or a bundled task.")
]
Log = Annotated[Path, typer.Argument(metavar="LOG", help="A run log.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Model = Annotated[str, typer.Option(metavar="M", help=f"{model_choices()}.")]
Proposer = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help="What edits the prompt: a model, `examples`, `agent` (see `loop ask`) or "
        "`command:CMD`. Default: a hosted model itself, and a keyless proposer for any other.",
    ),
]
OwnModel = Annotated[
    str | None,
    typer.Option("--model", metavar="M", help="Your classifier function, if the run used one."),
]
SameClassifier = Annotated[
    bool,
    typer.Option("--same-classifier", help="Go on although your function's code changed."),
]


def with_settings(*names: str, defaults: bool = True) -> Callable[[Command], Command]:
    """Gives a command that takes `**settings` a flag for each of these.

    A flag that is not given is `None`. Without `defaults`, its help shows none.
    """

    def add_flags(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        flags = [_flag(name, defaults) for name in names]
        command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
        return command

    return add_flags


def _flag(name: str, has_default: bool) -> inspect.Parameter:
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    text = " ".join((field.description or "").split())
    if has_default and field.default not in (None, False):
        text += f" Default: {field.default:,}."
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=field.title, help=text)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )
