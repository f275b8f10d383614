"""The `loop` command. A command's module loads only when that command is given."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from loop.cli.stages import FIRST_STEPS, MODULES, STAGES, TERMS
from loop.errors import LoopError


class _ByStage(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in MODULES:
            self.commands = dict.fromkeys(MODULES, self)  # Typer suggests the nearest of these.
            return None
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        holder.add_typer(import_module(f"loop.cli.{MODULES[cmd_name]}").commands)
        return typer.main.get_group(holder).commands[cmd_name]

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Start here"):
            formatter.write_dl(FIRST_STEPS, col_max=max(len(line) for line, _ in FIRST_STEPS))
            formatter.write_paragraph()
            formatter.write_text(TERMS)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in STAGES.items():
            formatter.write(f"\n{title}\n")
            with formatter.indentation():
                formatter.write_dl([(name, summary) for name, _, summary in commands])


app = typer.Typer(
    cls=_ByStage,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"loop {version('loop-replay')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Improve a classifier's prompt, and learn whether it really got better."""


def main() -> None:
    # A provider's SDK defines thousands of classes. Sweeping them for garbage while they load,
    # and again at exit, takes most of a second and frees nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="loop")
    except (LoopError, OSError) as error:
        from loop.api.secrets import redact
        from loop.cli.console import warn

        warn(redact(f"error: {error}"))
        sys.exit(1)
