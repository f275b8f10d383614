"""Writes docs/commands.md from the commands' own help. `make docs` runs it."""

from itertools import chain
from pathlib import Path

import typer.main

from loop.cli.main import app as loop_app
from site_builder.cli import app as site_app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
INTRODUCTION = """# Commands

This page is generated from each command's `--help` by `make docs`. A, B and C are a task's
training, validation and test rows, and [the tutorial](tutorial.md#the-terms)
explains the other terms.

Results go to stdout, and progress and warnings go to stderr. An expected failure prints one message
and exits with a code other than 0. Wrong usage always exits with 1, so that CI can tell it from a
check that failed, which exits with 2.
"""


def sections(name, command):
    if hasattr(command, "list_commands"):
        for word in command.list_commands(None):
            if not (subcommand := command.get_command(None, word)).hidden:
                yield from sections(f"{name} {word}", subcommand)
    else:
        context = command.context_class(command, info_name=name, terminal_width=96)
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


def render():
    programs = {"loop": loop_app, "loop-site": site_app}
    found = (sections(name, typer.main.get_command(app)) for name, app in programs.items())
    return "\n".join([INTRODUCTION, *chain.from_iterable(found)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
