"""This is the `loop` command. It lists every command by stage, with its module and its summary.

A command's module loads only when that command is given, so `--help` imports none.
"""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from loop.cli.builder import APP_SETTINGS, Program, version_option
from loop.errors import LoopError, describe

FIRST_STEPS = [
    ("loop init tickets.csv --out tickets", "Make a task from your table."),
    ("loop run tickets --out runs/first.jsonl", "Improve its prompt."),
    ("loop report runs/first.jsonl", "See whether it got better."),
    ("loop-site build", "Publish the run as a web page."),
    ("loop recheck runs/first.jsonl", "Check later that it is as good."),
]
TERMS = (
    "A task's rows are split in three. The loop learns from its mistakes on A (train), picks the "
    "best prompt on B (validation), and reports the result on C (test)."
)

STAGES: dict[str, list[tuple[str, str | None, str]]] = {
    "Optimize: can the prompt be better?": [
        ("init", "optimize", "Make a task from a table of labelled texts."),
        ("check", "optimize", "Validate a task, show its splits and estimate a run's cost."),
        (
            "run",
            "optimize",
            "Revise the task's prompt until it stops improving, and log every step.",
        ),
        ("trim", "optimize", "Cut the clauses and examples that do not earn their tokens."),
        ("resume", "optimize", "Continue a run, a trim or a comparison that was interrupted."),
        ("ask", "optimize", "Print the request that a run with `--proposer agent` is waiting on."),
        ("tell", "optimize", "Give a waiting run a revised prompt to score."),
        (
            "import",
            "optimize",
            "Give a GEPA or DSPy run a verdict on held-out rows, and a replay.",
        ),
    ],
    "Decide: is it better, and what do I ship?": [
        ("report", "decide", "Say whether the prompt got better on held-out rows."),
        ("verify", "decide", "Recompute every score and decision in a log."),
        ("rerun", "decide", "Check a sample of a log's answers against the model."),
        ("calibrate", "decide", "Correct a model's bias toward some labels, with no new call."),
        ("versus", "decide", "Compare two prompts, or two models, on the same labelled rows."),
        ("settle", "decide", "Settle an unclear result by labelling a few new rows."),
        ("export", "decide", "Print the winning prompt, its request, or a module that sends it."),
        ("classify", "decide", "Classify a few texts from the command line."),
        ("label", "decide", "Label a table of any length with a run's winning prompt."),
    ],
    "Show: will a skeptic believe it?": [
        ("loop-site build", None, "Publish logs and eval runs as pages."),
        ("loop-site serve", None, "Preview them on this machine."),
    ],
    "Guard: does it stay good?": [
        ("recheck", "decide", "Score a run's best prompt again, and fail if it got worse."),
        ("scaffold", "evals", "Write a starter promptops/ tree that runs with no key."),
        ("validate", "evals", "Check a promptops/ tree without running anything."),
        ("eval", "evals", "Run a suite, and apply its thresholds."),
        ("quick-eval", "evals", "Run a file that holds a prompt, cases and assertions."),
        ("score", "evals", "Score one output against assertions."),
        ("baseline", "evals", "Keep a passing run as a baseline."),
        ("gate", "evals", "Compare a stored eval run with its thresholds and a baseline."),
        ("ci-gate", "evals", "Run the gate in CI, for one commit."),
        ("compare", "evals", "Set eval runs side by side, or run a suite on several models."),
        ("digest", "evals", "Print the digest of a file's content."),
        ("audit", "guard", "Find the prompts in a code base that nothing versions or tests."),
        ("resolve", "guard", "Print the version of a prompt that an application would get."),
        ("package", "guard", "Put prompts in one file, which can be pinned by its digest."),
        ("request-log", "request_log", "Keep the requests that a program sends to a provider."),
        ("mcp", "guard", "Serve a workspace to a coding agent, over the Model Context Protocol."),
        ("agent", "guard", "Set a project up for Claude Code and Codex."),
    ],
}
MODULES = {name: module for stage in STAGES.values() for name, module, _ in stage if module}


class _ByStage(Program):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in MODULES:
            self.commands = dict.fromkeys(MODULES, self)  # Typer suggests the nearest of these.
            return None
        return import_module(f"loop.cli.{MODULES[cmd_name]}").commands.build(cmd_name)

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


app = typer.Typer(cls=_ByStage, no_args_is_help=True, **APP_SETTINGS)


@app.callback()
def _before_any_command(_: Annotated[bool, version_option("loop")] = False) -> None:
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
        from loop.cli.console import warn
        from loop.redaction import redact

        warn(redact(f"error: {describe(error)}"))
        sys.exit(1)
