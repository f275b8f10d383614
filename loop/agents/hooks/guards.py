"""Judges a tool call before it runs, by splitting a shell line into its simple commands.

It denies commands that destroy a project, run what they download or read a secret, and keeps a
proposing agent from the rows that judge its edits. This stops a slip, not an agent that means to
cheat: a shell has too many ways to read a file.
"""

import filecmp
import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from loop.waiting import WaitingRun

SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
_OPERATORS = "();|&<>`\n"
# The lexer takes time with the square of a word's length.
_LONGEST_LEXED = 50_000
_DOCUMENT_START = r"(?<!<)<<-?[ \t]*(['\"]?)(\w+)\1"
# These words only lead up to the program.
_LEADERS = (
    r"sudo|env|time|nice|nohup|command|exec|timeout|if|then|else|do|while|[!{$]|\w+=.*|-.*|\d+"
)

_DOWNLOADERS = ("curl", "wget")
_READERS = (
    "cat less more head tail bat nl tac strings xxd od base64 grep egrep rg awk sed cut sort "
    "source . scp curl diff"
)
_SECRET_FILE = (
    r"(?:^|[/=@])(?:\.env(?!\.(?:example|sample|template|dist)$)(?:\.[\w.-]+|\*)?|\.npmrc|\.pypirc"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|\.ssh/(?!config$|known_hosts$|.*\.pub$).+)$"
)
_SYSTEM_FOLDERS = "/bin /boot /dev /etc /home /lib /opt /root /sbin /tmp /usr /var /Users /System"

_BLIND_COMMANDS = ("ask", "tell", "resume", "check", "run", "init", "validate", "agent")
_NO_READERS = "ls stat test [ du wc cd pushd mkdir echo printf realpath dirname basename rm"
_QUIET_GIT = ("add", "status", "commit", "check-ignore", "ls-files")
_SEARCHERS = ("rg", "ag", "ack")
_INTERPRETERS = r"python[\d.]*|node|ruby|perl|Rscript|duckdb|sqlite3|uv"
_GLOB_MATCHES = 1000


class ShellCommand(NamedTuple):
    program: str
    arguments: list[str]
    """The words after the program, with files read by `<` and without those written by `>`."""
    cwd: Path
    piped: bool
    """Whether its output goes to the next command."""
    script: str
    """The here-documents of the line that it is on."""

    @property
    def flags(self) -> str:
        return " ".join(word for word in self.arguments if word.startswith("-"))

    @property
    def operands(self) -> list[str]:
        return [word for word in self.arguments if not word.startswith("-")]

    @property
    def is_recursive(self) -> bool:
        return bool(re.search(r"(?<!\S)(?:-[a-zA-Z]*[rR]|--recursive)", self.flags))

    def path(self, word: str) -> Path:
        word = re.sub(r"\$\{?PWD\b\}?", ".", word)
        return Path(os.path.normpath(self.cwd / os.path.expandvars(os.path.expanduser(word))))  # noqa: PTH111


def parse(line: str | list[str], cwd: Path) -> list[ShellCommand]:
    text, script = _split_here_documents(line if isinstance(line, str) else shlex.join(line))
    commands = []
    for written, piped in _simple_commands(text.replace("\\\n", " ")):
        words = list(dropwhile(re.compile(_LEADERS).fullmatch, written))
        if not words:
            continue
        command = ShellCommand(words[0].rpartition("/")[2], words[1:], cwd, piped, script)
        commands.append(command)
        if command.program in ("cd", "pushd") and command.operands:
            cwd = command.path(command.operands[0])
        for inner in _inner_lines(command):
            commands += parse(inner, cwd)
    return commands


def _split_here_documents(text: str) -> tuple[str, str]:
    """Separates commands from here-documents. A `<<` that nothing closes opens nothing."""
    lines = text.split("\n")
    last_seen = {line.lstrip("\t"): at for at, line in enumerate(lines)}
    commands, documents, closing = [], [], None
    for at, line in enumerate(lines):
        if closing is None:
            starts = re.finditer(_DOCUMENT_START, line)
            start = next((found for found in starts if last_seen.get(found[2], 0) > at), None)
            commands.append(line[: start.start()] + line[start.end() :] if start else line)
            closing = start[2] if start else None
        elif line.lstrip("\t") == closing:
            closing = None
        else:
            documents.append(line)
    return "\n".join(commands), "\n".join(documents)


def _inner_lines(command: ShellCommand) -> list[str]:
    substitutions = [part for word in command.arguments for part in re.findall(r"\$\((.*)\)", word)]
    if command.program not in (*SHELLS, "eval"):
        return substitutions
    return [*substitutions, *(word for word in command.operands if " " in word), command.script]


def _simple_commands(text: str) -> Iterator[tuple[list[str], bool]]:
    words: list[str] = []
    tokens = iter(_tokens(text))
    for token in tokens:
        if not token or token.strip(_OPERATORS):
            words.append(token)
        elif token in (">", ">>", "&>", ">&"):
            next(tokens, None)
        elif token not in ("<", "<<<"):
            yield words, token.strip() in ("|", "|&")
            words = []
    yield words, False


def _tokens(text: str) -> list[str]:
    lexer = shlex.shlex(
        re.sub(r"(?m)^[ \t]*#.*", "", text), posix=True, punctuation_chars=_OPERATORS
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    if len(text) <= _LONGEST_LEXED:
        with suppress(ValueError):
            return [*lexer]
    return re.findall(r"[;|&\n]+|[^\s;|&'\"]+", text)


def danger_in_commands(commands: list[ShellCommand], root: Path) -> str | None:
    """Returns why the commands are denied, if one is destructive or reads a secret."""
    if _runs_a_download(commands):
        return "This runs a script straight from the network. Save it and read it first."
    for command in commands:
        if command.program == "rm" and command.is_recursive:
            for word in command.operands:
                if _is_critical(command, word, root):
                    return f"This deletes {word} and all that is in it. Name a narrower path."
        if command.program == "chmod" and command.is_recursive:  # noqa: SIM102
            if {"777", "0777", "a+rwx"} & {*command.operands}:
                return "This lets every user change a whole tree. Grant less."
        if reason := next(filter(None, map(danger_in_path, _files_read(command))), None):
            return reason
    return None


def danger_in_path(path: str) -> str | None:
    """Returns why a file may not be read, if it holds secrets."""
    if re.search(_SECRET_FILE, path):
        return f"{path} holds secrets, which would enter the transcript. Ask the user instead."
    return None


def _files_read(command: ShellCommand) -> list[str]:
    if command.program not in _READERS.split():
        return []
    starts_with_pattern = command.program in ("grep", "egrep", "rg")
    return command.operands[1:] if starts_with_pattern else command.operands


def _runs_a_download(commands: list[ShellCommand]) -> bool:
    downloaded = False
    for command, following in pairwise(commands):
        downloaded = command.piped and (downloaded or command.program in _DOWNLOADERS)
        if downloaded and following.program in SHELLS:
            return True
        # bash <(curl ...) and sh -c "$(curl ...)"
        takes_script = command.program in (*SHELLS, "eval") and all(
            word.startswith("$(") for word in command.operands
        )
        if takes_script and following.program in _DOWNLOADERS:
            return True
    return False


def _is_critical(command: ShellCommand, word: str, root: Path) -> bool:
    target = command.path(re.sub(r"(^|/)\*$", r"\1.", word))
    holds_everything = root.is_relative_to(target) or Path.home().is_relative_to(target)
    return bool(word) and (
        holds_everything or target == root / ".git" or str(target) in _SYSTEM_FOLDERS.split()
    )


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
        f"`loop ask {shlex.quote(str(log))}`. The file is open again once the run has finished, "
        "or the user has deleted its log."
    )
