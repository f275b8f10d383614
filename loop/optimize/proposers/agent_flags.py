"""The flags that keep a known agent's command line from reading files or garbling its answer.

A request holds users' rows, and the disk holds the held-out ones. So the flags are added to what
the user typed, unless the user has set the same thing.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple


class _Flag(NamedTuple):
    words: tuple[str, ...]
    already_set: str | None = None
    """A pattern for the user's own word. By default, the flag's name."""

    def is_in(self, arguments: Sequence[str]) -> bool:
        pattern = self.already_set or f"{self.words[0]}(=.*)?"
        return any(re.fullmatch(pattern, word) for word in arguments)


class _AgentProgram(NamedTuple):
    flags: tuple[_Flag, ...]
    subcommands: tuple[str, ...] = ()
    """If any, the flags are theirs."""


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
_LAUNCHERS = ("env", "nice", "timeout", "npx", "bunx", "pnpm", "yarn")
# The program or its npm package, as in `claude.cmd` and `@google/gemini-cli@latest`.
_PROGRAM_NAME = re.compile(r"([a-z]+)(?:-code|-cli)?(?:@.*|\.exe|\.cmd|\.bat)?", re.IGNORECASE)


def with_safe_flags(words: Sequence[str]) -> list[str]:
    """Any other program's command is left as it is."""
    place, agent = _agent_in(words)
    return [*words[:place], *_completed(agent, words[place:])]


def subcommands_in(words: Sequence[str]) -> tuple[str, ...]:
    """The words of this command that name no file, even beside a file of that name."""
    return _agent_in(words)[1].subcommands


def _agent_in(words: Sequence[str]) -> tuple[int, _AgentProgram]:
    """Where its arguments start, and what is known of it."""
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
