"""Faults in a user's or an adapter's files, each with its file, line and key."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError

Keys = tuple[str | int, ...]
_SHOWN = 10


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int
    keys: Keys
    cause: str

    @property
    def key(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        parts = (f"{shown_path(self.path)}:{self.line}", self.key, self.cause)
        return ": ".join(filter(None, parts))


class InvalidFile(LoopError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        more = [f"and {len(problems) - _SHOWN:,} more"] if len(problems) > _SHOWN else []
        super().__init__("\n".join([*map(str, problems[:_SHOWN]), *more]))


def refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InvalidFile(problems)


def shown_path(path: Path) -> str:
    """Relative to the current folder, if the path is under it."""
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
