"""Setting a project up for coding agents."""

import os
from dataclasses import dataclass
from pathlib import Path

from loop.agents.install.draft import Action
from loop.agents.install.installation import Installation
from loop.errors import LoopError
from loop.extras import missing_extra, require_extra
from loop.results import Result

__all__ = ["AgentSetup", "install", "missing_extra", "require_extra", "uninstall"]


@dataclass(frozen=True)
class AgentSetup(Result):
    changes: dict[str, Action]
    """By file, relative to the project."""
    kept: list[str]
    """Skills and settings that are the user's own, or that the user has edited."""


def install(
    project: str | os.PathLike[str] = ".", *, hooks: bool = False, dry_run: bool = False
) -> AgentSetup:
    """Adds the skills, the MCP entry and, if asked, the hooks, for Claude Code and Codex."""
    installation = _open(project)
    installation.install(hooks)
    return _finish(installation, dry_run)


def uninstall(project: str | os.PathLike[str] = ".", *, dry_run: bool = False) -> AgentSetup:
    """Removes what `install` added, and nothing else."""
    installation = _open(project)
    installation.uninstall()
    return _finish(installation, dry_run)


def _open(project: str | os.PathLike[str]) -> Installation:
    if not Path(project).is_dir():
        raise LoopError(f"{project}: no such folder")
    return Installation(Path(project).resolve())


def _finish(installation: Installation, dry_run: bool) -> AgentSetup:
    changes = installation.draft.changes()
    if not dry_run:
        installation.commit()
    return AgentSetup(changes, installation.kept)
