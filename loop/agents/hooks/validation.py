"""Checks one changed file.

A file that breaks its own schema is an error. A fault between files is only a warning, since
the agent may be about to write the other one.
"""

import ast
from pathlib import Path

from loop.agents.hooks.changes import Faults
from loop.errors import LoopError

_KINDS = {
    "prompts": "prompt-spec",
    "datasets": "dataset-case",
    "evaluators": "evaluator",
    "suites": "suite",
    "evals": "quick-eval",
    "policies": "regression-policy",
    "harnesses": "harness-adapter",
}


def check_file(root: Path, file: str) -> Faults:
    try:
        if file.endswith(".py"):
            ast.parse((root / file).read_bytes())
            return Faults([], [])
        return _check_document(root, Path(file))
    except SyntaxError as error:
        return Faults([f"{file}:{error.lineno}: {error.msg}"], [])
    except (LoopError, ValueError) as error:
        return Faults([str(error)], [])


def _check_document(root: Path, file: Path) -> Faults:
    from loop.api import evals

    if file.stem == "consumption":
        manifest = evals.validate(file, kind="consumption-manifest", project=root)
        return Faults([*map(str, manifest.problems)], [])
    kind = _KINDS.get(file.parts[1])
    if kind is None:
        evals.digest(file, project=root)
        return Faults([], [])
    in_project = evals.validate(file, project=root)
    if in_project.problems and (errors := evals.validate(file, kind=kind, project=root).problems):
        return Faults([*map(str, errors)], [])
    return Faults([], [*map(str, (*in_project.problems, *in_project.warnings))])
