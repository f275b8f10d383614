"""The `loop` command."""

import atexit
import gc
import io
import sys

import typer

from loop.cli import evals, report, run, task
from loop.cli.console import warn
from loop.errors import LoopError

app = typer.Typer(
    help="Improve a classifier's prompt, and learn whether it really got better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (run, task, report, evals):
    app.add_typer(group.commands)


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
        warn(f"error: {error}")
        sys.exit(1)
