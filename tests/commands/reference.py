"""Writes docs/commands.md from the commands' own help. `make docs` runs it."""

from pathlib import Path

import typer.main

from loop.cli.main import app as loop_app
from site_builder.cli import app as site_app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
INTRODUCTION = """# Commands

Generated from `--help` by `make docs`. Results go to stdout, and progress and warnings to stderr.
An expected failure prints one message and exits non-zero.
"""


def render():
    sections = [INTRODUCTION]
    for program, app in (("loop", loop_app), ("loop-site", site_app)):
        for name, command in typer.main.get_command(app).commands.items():
            context = command.context_class(
                command, info_name=f"{program} {name}", terminal_width=96
            )
            sections.append(f"## {program} {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
