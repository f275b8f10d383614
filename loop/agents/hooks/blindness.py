"""Keeps a proposing agent from the rows that its edits will be judged on.

This stops a slip, not an agent that means to cheat: a shell has too many ways to read a file.
"""

import filecmp
import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

from loop.agents.hooks.commands import SHELLS, ShellCommand
from loop.waiting import WaitingRun

_BLIND_COMMANDS = ("ask", "tell", "resume", "check", "run", "init", "validate", "agent")
_NO_READERS = "ls stat test [ du wc cd pushd mkdir echo printf realpath dirname basename rm"
_QUIET_GIT = ("add", "status", "commit", "check-ignore", "ls-files")
_SEARCHERS = ("rg", "ag", "ack")
_INTERPRETERS = r"python[\d.]*|node|ruby|perl|Rscript|duckdb|sqlite3|uv"
_GLOB_MATCHES = 1000


def withheld_by_commands(commands: list[ShellCommand], runs: list[WaitingRun]) -> str | None:
    """Returns why the commands are denied, if one would read a withheld file."""
    withheld = _withheld_files(runs)
    passes_names_on = any(command.program == "xargs" for command in commands)
    reads_a_pipe = False
    for command in commands if withheld else ():
        unnamed = [] if reads_a_pipe else _default_paths(command)
        reads_a_pipe = command.piped
        if passes_names_on or _may_read(command):
            whole_folders = passes_names_on or _reads_folders(command)
            paths = [*_paths_named(command, withheld), *unnamed]
            if found := _first_reached(paths, withheld, whole_folders):
                return _withheld_reason(found, withheld[found])
    return None


def withheld_by_file_tool(
    tool: str | None, given: dict[str, Any], cwd: Path, runs: list[WaitingRun]
) -> str | None:
    """Returns why a Read or a Grep is denied, if it would reach a withheld file."""
    named = given.get("file_path") or given.get("path") or ("." if tool == "Grep" else None)
    if named is None:
        return None
    withheld = _withheld_files(runs)
    path = cwd / Path(named).expanduser()
    if tool == "Grep" and path.is_dir():
        withheld = {file: log for file, log in withheld.items() if _is_searched(file, given)}
    found = _first_reached([path], withheld, whole_folders=tool == "Grep")
    return _withheld_reason(found, withheld[found]) if found else None


def _withheld_files(runs: list[WaitingRun]) -> dict[Path, Path]:
    """Maps each withheld file to the log of the run that it is withheld for."""
    return {file: run.log for run in runs for file in (run.log, *run.data_files)}


def _is_searched(file: Path, search: dict[str, Any]) -> bool:
    if kind := search.get("type"):
        return file.suffix.startswith(f".{kind}")
    pattern = (search.get("glob") or "*").rpartition("/")[2]
    return pattern.startswith("!") or fnmatch(file.name, re.sub(r"\{.*\}", "*", pattern))


def _may_read(command: ShellCommand) -> bool:
    if subcommand := _loop_subcommand(command):
        return subcommand not in _BLIND_COMMANDS
    if command.program == "git":
        return not any(word in _QUIET_GIT for word in command.operands[:1])
    return command.program not in _NO_READERS.split()


def _loop_subcommand(command: ShellCommand) -> str | None:
    """Names the `loop` command being run, also after a launcher such as `uv run`."""
    words = [command.program, *command.arguments[:3]]
    return words[words.index("loop") + 1] if "loop" in words[:-1] else None


def _reads_folders(command: ShellCommand) -> bool:
    if command.program in ("grep", "egrep", "cp", "diff", "zip"):
        return command.is_recursive
    if command.program == "find":
        return "-exec" in command.flags
    return command.program in (*_SEARCHERS, "tar", "loop-site") or _is_git_grep(command)


def _is_git_grep(command: ShellCommand) -> bool:
    return command.program == "git" and command.operands[:1] == ["grep"]


def _paths_named(command: ShellCommand, withheld: Iterable[Path]) -> Iterator[Path]:
    interprets = bool(re.fullmatch(_INTERPRETERS, command.program)) or command.program in SHELLS
    text = " ".join([*command.arguments, command.script if interprets else ""])
    for word in {*command.arguments, *re.findall(r"[^\s'\"=,:;()]+", text)}:
        path = command.path(word)
        yield path
        if glob.has_magic(word):
            yield from map(Path, islice(glob.iglob(str(path), recursive=True), _GLOB_MATCHES))  # noqa: PTH207
        # A path that a program or a variable completes can only be told by its last part.
        if interprets or "$" in word:
            yield from (file for file in withheld if file.name == path.name)


def _default_paths(command: ShellCommand) -> list[Path]:
    """Returns what a command reads when it is given no path."""
    if command.program == "loop-site":
        return [command.cwd / "runs"] if command.operands else []
    searches = command.program in (*_SEARCHERS, "grep", "egrep") or _is_git_grep(command)
    names_a_path = any(os.path.lexists(command.path(word)) for word in command.operands[1:])
    return [command.cwd] if searches and not names_a_path else []


def _first_reached(
    paths: Iterable[Path], withheld: Iterable[Path], whole_folders: bool
) -> Path | None:
    for path in filter(os.path.exists, paths):
        real = path.resolve()
        for file in withheld:
            inside = whole_folders and file.is_relative_to(real)
            # A task holds a copy of the table that it was made from.
            if inside or real == file or (file.exists() and filecmp.cmp(real, file, shallow=False)):
                return file
    return None


def _withheld_reason(file: Path, log: Path) -> str:
    return (
        f"A run is waiting for your proposals, and this would read {file}, which holds the rows "
        "that judge them. Seeing those would spoil the verdict. All that you may see is in "
        f"`loop ask {log}`. The file is open again once the run has finished, or the user has "
        "deleted its log."
    )
