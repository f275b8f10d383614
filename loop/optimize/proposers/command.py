"""This module runs a program as the proposer, with the request on stdin and the proposal in stdout.

A request holds users' rows, and the disk holds the held-out ones. So a known agent's command gets
the flags that keep it from reading files, unless the user has set the same thing.
"""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from loop.errors import LoopError
from loop.events import Callbacks
from loop.optimize.feedback import NoProposal, Proposal, proposal_in
from loop.processes import supervised
from loop.redaction import redact

_LAUNCHERS = ("env", "nice", "timeout", "npx", "bunx", "pnpm", "yarn")
# The program or its npm package, as in `claude.cmd` and `@google/gemini-cli@latest`.
_PROGRAM_NAME = re.compile(r"([a-z]+)(?:-code|-cli)?(?:@.*|\.exe|\.cmd|\.bat)?", re.IGNORECASE)


PREFIX = "command:"
MAX_PRINTED_BYTES = 8 * 2**20

_POLL_SECONDS = 0.05
_SHOWN_CHARS = 300


class _Flag(NamedTuple):
    words: tuple[str, ...]
    already_set: str | None = None
    """This pattern matches the user's own word for it. The default is the flag's name."""

    def is_in(self, arguments: Sequence[str]) -> bool:
        pattern = self.already_set or f"{self.words[0]}(=.*)?"
        return any(re.fullmatch(pattern, word) for word in arguments)


class _AgentProgram(NamedTuple):
    flags: tuple[_Flag, ...]
    subcommands: tuple[str, ...] = ()
    """Where there are any, the flags belong to these."""


_AGENTS = {
    # Without --restricted, it sends the file that a row names as @/path, even with no tools.
    "claude": _AgentProgram(
        (_Flag(("--restricted",)), _Flag(("--tools", "")), _Flag(("--strict-mcp-config",)))
    ),
    # Its read-only sandbox leaves it a shell and the whole disk.
    "codex": _AgentProgram(
        (
            _Flag(("--skip-git-repo-check",)),
            _Flag(("--disable", "shell_tool"), "(--(en|dis)able=)?shell_tool"),
            _Flag(("--disable", "view_image"), "(--(en|dis)able=)?view_image"),
            _Flag(("-c", 'web_search="disabled"'), "(--config=)?web_search=.*"),
            _Flag(("--ephemeral",)),
        ),
        subcommands=("exec", "e"),
    ),
    # It exits in a folder that it has not been told to trust.
    "gemini": _AgentProgram((_Flag(("--skip-trust",)),)),
    # It writes a terminal's escapes into the JSON wherever it wraps a line.
    "ollama": _AgentProgram((_Flag(("--nowordwrap",)),), subcommands=("run",)),
}


def with_safe_flags(words: Sequence[str]) -> list[str]:
    """Adds the flags to a known agent's command, and leaves any other as it is."""
    place, agent = _agent_in(words)
    return [*words[:place], *_completed(agent, words[place:])]


def subcommands_in(words: Sequence[str]) -> tuple[str, ...]:
    """Returns the words of this command that name no file, even beside a file of that name."""
    return _agent_in(words)[1].subcommands


def _agent_in(words: Sequence[str]) -> tuple[int, _AgentProgram]:
    """Returns where the agent's arguments start, and what is known of it."""
    candidates = words if _program(words[0]) in _LAUNCHERS else words[:1]
    for place, word in enumerate(candidates, 1):
        if agent := _AGENTS.get(_program(word)):
            return place, agent
    return len(words), _AgentProgram(flags=())


def _completed(agent: _AgentProgram, arguments: Sequence[str]) -> list[str]:
    if agent.subcommands and not set(agent.subcommands) & set(arguments):
        return [*arguments]
    missing = [word for flag in agent.flags if not flag.is_in(arguments) for word in flag.words]
    # `--` ends the options, and a last `-` stands for the prompt on stdin.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if end and arguments[end - 1] == "-":
        end -= 1
    return [*arguments[:end], *missing, *arguments[end:]]


def _program(word: str) -> str:
    found = _PROGRAM_NAME.fullmatch(PurePath(word).name)
    return found[1].lower() if found else ""


@dataclass(frozen=True)
class Command:
    words: list[str]

    @classmethod
    def parse(cls, spec: str) -> "Command":
        """Reads a command. It will run in another folder, so its files get their whole paths."""
        line = spec.removeprefix(PREFIX)
        try:
            words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        except ValueError as error:
            raise LoopError(f"cannot read the proposer's command: {error}") from None
        if not words or "\0" in line:
            raise LoopError(f"{PREFIX} needs a program after it")
        words, no_files = with_safe_flags(words), subcommands_in(words)
        return cls([word if word in no_files else _anchored(word) for word in words])

    @property
    def spec(self) -> str:
        return PREFIX + shlex.join(self.words)

    @property
    def name(self) -> str:
        """Returns its name for a log that may be published, without any folder or secret."""
        short = (Path(word).name if Path(word).is_absolute() else word for word in self.words)
        return redact(PREFIX + shlex.join(short))

    def answer(self, request: str, seconds: float, callbacks: Callbacks) -> Proposal | NoProposal:
        return proposal_in(self.output(request, seconds, callbacks))

    def output(self, request: str, seconds: float, callbacks: Callbacks) -> str:
        """Returns what the program prints. One that fails stops the run, and uses no attempt."""
        # Files, since a child that holds a pipe open would outlast the time limit.
        with (
            tempfile.TemporaryDirectory() as empty,
            tempfile.TemporaryFile() as asked,
            tempfile.TemporaryFile() as said,
            tempfile.TemporaryFile() as complaint,
        ):
            asked.write(request.encode())
            asked.seek(0)
            streams = {"stdin": asked, "stdout": said, "stderr": complaint}
            environment = os.environ | {"PWD": empty, "OLDPWD": empty}
            with supervised(
                self.words, "the proposer", cwd=empty, env=environment, **streams
            ) as process:
                code = _wait(process, [said, complaint], seconds, callbacks)
            if code:
                last_words = " ".join(redact(_text(complaint) or _text(said)).split())
                cause = f": {last_words[-_SHOWN_CHARS:]}" if last_words else ""
                raise LoopError(f"the proposer's command exited with code {code}{cause}")
            return redact(_text(said), public=request)


def _anchored(word: str) -> str:
    return str(Path(word).absolute()) if os.path.isfile(word) else word  # noqa: PTH113


def _wait(
    process: subprocess.Popen[bytes], outputs: list[IO[bytes]], seconds: float, callbacks: Callbacks
) -> int:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_SECONDS)
        callbacks.check()
        if any(os.fstat(file.fileno()).st_size > MAX_PRINTED_BYTES for file in outputs):
            raise LoopError(f"the proposer's command printed over {MAX_PRINTED_BYTES // 2**20} MiB")
    raise LoopError(
        f"the proposer's command timed out after {seconds:g} s; --proposer-timeout sets the limit"
    )


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_PRINTED_BYTES).decode(errors="replace")
