"""Writes a small promptops/ tree that passes at once, with no key."""

from importlib.resources import files
from pathlib import Path

from loop.evals.inputs.documents import write_all_new
from loop.evals.inputs.problems import shown_path
from loop.evals.inputs.project import CONFIG_NAMES, Project, cd_to, tree_in

_CONFIG = """\
# Defaults for `loop eval` and `loop quick-eval`. A suite's own keys and the flags come first.
defaults:
  adapter: builtin
  model: "local:words"
"""


def scaffold(folder: Path) -> str:
    """Returns what was written, and the next commands."""
    tree = tree_in(folder)
    starter = {
        tree / kind.name / file.name: file.read_text(encoding="utf-8")
        for kind in files("loop.evals.starting").joinpath("starter").iterdir()
        for file in kind.iterdir()
    }
    root = tree.resolve().parent
    if Project.find(root).config_file is None:
        starter[root / CONFIG_NAMES[0]] = _CONFIG
    write_all_new(starter)
    return next_steps([*starter], tree, "triage")


def next_steps(written: list[Path], tree: Path, suite: str) -> str:
    commands = [
        *cd_to(tree),
        f"loop eval {suite} --adapter builtin --output-dir promptops/runs/{suite}-1",
        f"loop baseline first promptops/runs/{suite}-1",
        "# After a change to the prompt:",
        f"loop eval {suite} --adapter builtin --output-dir promptops/runs/{suite}-2",
        f"loop gate promptops/runs/{suite}-2 --baseline first --policy {suite}",
    ]
    listing = sorted(map(shown_path, written))
    return "\n  ".join(["Wrote", *listing]) + "\n\n" + "\n  ".join(["Next", *commands])
