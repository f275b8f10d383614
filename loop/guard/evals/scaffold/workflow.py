"""The GitHub workflow that gates a suite on every pull request."""

import re
from importlib.resources import files
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.inputs.adapters import BUILTIN


def workflow_file(
    root: Path, suite: str, policy: str | None, adapter: str | None
) -> dict[Path, str]:
    """Its path and text. GitHub reads workflows at the top of the repository only."""
    repository = next((f for f in (root, *root.parents) if (f / ".git").exists()), root)
    choices = ["--adapter", _plain(adapter or BUILTIN)]
    if policy:
        choices += ["--policy", _plain(policy)]
    text = files("loop.guard.evals.scaffold").joinpath("workflow.yml").read_text(encoding="utf-8")
    for name, value in (
        ("<SUITE>", _plain(suite)),
        ("<CHOICES>", " ".join(choices)),
        ("<FOLDER>", _plain(root.relative_to(repository).as_posix())),
    ):
        text = text.replace(name, value)
    name = suite.replace("/", "-").replace(" ", "-")
    return {repository / f".github/workflows/gate-{name}.yml": text}


def _plain(name: str) -> str:
    """A word that means the same to YAML, to GitHub's expressions and to the shell."""
    if not re.fullmatch(r"[\w.][\w./ -]*", name):
        raise LoopError(
            f"{name!r} cannot stand in a workflow: use letters, digits, spaces, '.', '_' and '-'"
        )
    return f'"{name}"' if " " in name else name
