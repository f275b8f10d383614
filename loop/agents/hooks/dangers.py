"""Commands that destroy a project, run what they download, or read a secret."""

import re
from itertools import pairwise
from pathlib import Path

from loop.agents.hooks.shell import SHELLS, ShellCommand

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


def in_commands(commands: list[ShellCommand], root: Path) -> str | None:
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
        if reason := next(filter(None, map(in_path, _files_read(command))), None):
            return reason
    return None


def in_path(path: str) -> str | None:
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
