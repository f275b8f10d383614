"""The eval commands. Exit codes: 0 passed, 2 did not pass, 1 invalid input or evidence."""

import typer

from loop.cli.evals import files, gating, running

commands = typer.Typer()
for group in (running, gating, files):
    commands.add_typer(group.commands)
