"""Writes a small promptops/ tree that passes at once, with no key, and a workflow that gates it."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from loop.errors import LoopError
from loop.evals.inputs.documents import write_all_new
from loop.evals.inputs.project import BUILTIN, CONFIG_NAMES, Project, asset_files, cd_to, tree_in
from loop.evals.inputs.syntax import shown_path
from loop.evals.results import reporting_to, starting_at
from loop.options import AnyPath, Argument, Option
from loop.results import Result

_STARTER = "triage"
_CONFIG = """\
# Defaults for `loop eval` and `loop quick-eval`. A suite's own keys and the flags come first.
defaults:
  adapter: builtin
  model: "local:words"
"""
_PIN = "put loop-replay's git URL or wheel in requirements.txt"
_BEFORE_CI = f"# For the workflow: commit the baseline, and {_PIN}."


def workflow_file(
    root: Path, suite: str, policy: str | None, adapter: str | None
) -> dict[Path, str]:
    """Returns a workflow's path and text. GitHub reads those only at the top of a repository."""
    repository = next((f for f in (root, *root.parents) if (f / ".git").exists()), root)
    choices = ["--adapter", _plain(adapter or BUILTIN)]
    if policy:
        choices += ["--policy", _plain(policy)]
    text = files("loop.evals").joinpath("workflow.yml").read_text(encoding="utf-8")
    for name, value in (
        ("<SUITE>", _plain(suite)),
        ("<CHOICES>", " ".join(choices)),
        ("<FOLDER>", _plain(root.relative_to(repository).as_posix())),
    ):
        text = text.replace(name, value)
    name = suite.replace("/", "-").replace(" ", "-")
    return {repository / f".github/workflows/gate-{name}.yml": text}


def _plain(name: str) -> str:
    """Returns a name as a word that means the same to YAML, to GitHub and to the shell."""
    if not re.fullmatch(r"[\w.][\w./ -]*", name):
        raise LoopError(
            f"{name!r} cannot stand in a workflow: use letters, digits, spaces, '.', '_' and '-'"
        )
    return f'"{name}"' if " " in name else name


def write_starter(folder: Path, workflow: bool, suite: str | None) -> tuple[list[Path], list[str]]:
    """Writes the starter files, and returns their paths and the next commands."""
    tree = tree_in(folder)
    root = tree.resolve().parent
    if not workflow:
        written, commands = _starter_files(tree), next_commands(tree, _STARTER)
    elif suite in (None, _STARTER) and not asset_files(tree / "suites"):
        written = _starter_files(tree) | workflow_file(root, _STARTER, _STARTER, BUILTIN)
        commands = [*next_commands(tree, _STARTER), _BEFORE_CI]
    else:
        written, commands = _workflow_of(Project.find(root), suite)
    write_all_new(written)
    return [*written], commands


def next_commands(tree: Path, suite: str) -> list[str]:
    return [
        *cd_to(tree),
        f"loop eval {suite} --adapter builtin --output-dir promptops/runs/{suite}-1",
        f"loop baseline first promptops/runs/{suite}-1",
        "# After a change to the prompt:",
        f"loop eval {suite} --adapter builtin --output-dir promptops/runs/{suite}-2",
        f"loop gate promptops/runs/{suite}-2 --baseline first --policy {suite}",
    ]


def listing(written: list[Path], commands: list[str]) -> str:
    paths = sorted(map(shown_path, written))
    return "\n  ".join(["Wrote", *paths]) + "\n\n" + "\n  ".join(["Next", *commands])


def _starter_files(tree: Path) -> dict[Path, str]:
    starter = {
        tree / kind.name / file.name: file.read_text(encoding="utf-8")
        for kind in files("loop.evals").joinpath("starter").iterdir()
        for file in kind.iterdir()
    }
    root = tree.resolve().parent
    if Project.find(root).config_file is None:
        starter[root / CONFIG_NAMES[0]] = _CONFIG
    return starter


def _workflow_of(project: Project, suite: str | None) -> tuple[dict[Path, str], list[str]]:
    """Returns a suite's workflow, which uses any policy of the same name, and the next steps."""
    names = [path.stem for path in asset_files(project.tree / "suites")]
    if suite is None and len(names) > 1:
        raise LoopError(f"name the suite to gate with --suite: {', '.join(names)}")
    suite = suite or names[0]
    stem = project.resolve("suites", suite).stem
    policies = [path.stem for path in asset_files(project.tree / "policies")]
    policy = next((name for name in (suite, stem) if name in policies), None)
    unpoliced = (
        f"# For the workflow: {_PIN}. Only the thresholds are checked, since no policy "
        f"is named {suite}: add --policy to the workflow to use another."
    )
    written = workflow_file(project.root, suite, policy, project.config.defaults.adapter)
    return written, [_BEFORE_CI if policy else unpoliced]


@dataclass(frozen=True)
class Scaffolded(Result):
    files: list[Path]
    next_commands: list[str]

    def __str__(self) -> str:
        return listing(self.files, self.next_commands)


def scaffold(
    folder: Annotated[AnyPath, Argument("Where promptops/ goes.")] = ".",
    *,
    workflow: Annotated[
        bool, Option("Write a GitHub workflow too, or that alone if there are suites.")
    ] = False,
    suite: Annotated[str | None, Option("The suite that the workflow gates.")] = None,
    project: AnyPath | None = None,
) -> Scaffolded:
    """Write a starter promptops/ tree that runs with no key. It overwrites nothing."""
    here = starting_at(project)
    if suite and not workflow:
        raise LoopError("--suite names the suite that the workflow gates, so it needs --workflow")
    with reporting_to(here):
        return Scaffolded(*write_starter(here / folder, workflow, suite))
