"""Judges a tool call before it runs, by splitting a shell line into its simple commands.

It denies commands that destroy a project, run what they download or read a secret, and keeps a
proposing agent from the rows that judge its edits. This stops a slip, not an agent that means to
cheat: a shell has too many ways to read a file.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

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
