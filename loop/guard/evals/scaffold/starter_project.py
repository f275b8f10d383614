"""Writes a small promptops/ tree that passes at once, with no key, and a workflow that gates it."""

from importlib.resources import files
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.inputs.adapters import BUILTIN
from loop.guard.evals.inputs.documents import write_all_new
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.project import CONFIG_NAMES, Project, asset_files, cd_to, tree_in
from loop.guard.evals.scaffold.workflow import workflow_file

_STARTER = "triage"
_CONFIG = """\
# Defaults for `loop eval` and `loop quick-eval`. A suite's own keys and the flags come first.
defaults:
  adapter: builtin
  model: "local:words"
"""
_PIN = "put loop-replay's git URL or wheel in requirements.txt"
_BEFORE_CI = f"# For the workflow: commit the baseline, and {_PIN}."


def write_starter(folder: Path, workflow: bool, suite: str | None) -> tuple[list[Path], list[str]]:
    """Returns what was written, and the next commands."""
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
        for kind in files("loop.guard.evals.scaffold").joinpath("starter").iterdir()
        for file in kind.iterdir()
    }
    root = tree.resolve().parent
    if Project.find(root).config_file is None:
        starter[root / CONFIG_NAMES[0]] = _CONFIG
    return starter


def _workflow_of(project: Project, suite: str | None) -> tuple[dict[Path, str], list[str]]:
    """It uses the policy that has the suite's name, if there is one."""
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
