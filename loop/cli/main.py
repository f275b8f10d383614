"""The `loop` command."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from loop.cli import agents, code_audit, decide, evals, pins, report, request_log, run, task
from loop.cli.console import warn
from loop.errors import LoopError
from loop.redaction import redact

# A command that is named in no stage is listed under the last.
_STAGES = {
    "Optimize: can the prompt be better?": "init check run resume ask tell",
    "Decide: is it better, and what do I ship?": (
        "report verify rerun versus settle export classify label"
    ),
    "Show: will a skeptic believe it?": "",
    "Guard: does it stay good?": "scaffold validate eval quick-eval score baseline gate ci-gate",
}
_SITE_COMMANDS = [
    ("loop-site build", "Publish logs and eval runs as pages."),
    ("loop-site serve", "Preview them on this machine."),
]


class _ByStage(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {
            name: command.get_short_help_str(limit=200)
            for name, command in self.commands.items()
            if not command.hidden
        }
        stages = {
            title: [(name, summaries.pop(name)) for name in names.split() if name in summaries]
            for title, names in _STAGES.items()
        }
        *_, last = stages.values()
        last += summaries.items()
        for title, rows in stages.items():
            formatter.write(f"\n{title}\n")
            with formatter.indentation():
                formatter.write_dl(rows or _SITE_COMMANDS)


app = typer.Typer(
    cls=_ByStage,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (run, task, report, decide, evals, code_audit, pins, request_log, agents):
    app.add_typer(group.commands)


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
        warn(redact(f"error: {error}"))
        sys.exit(1)
