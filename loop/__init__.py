"""Improve a classifier's prompt unattended, and learn whether it really got better.

The names in `__all__` are the public API. Every module under `loop` is private. A name's module
loads when the name is first used, so an application that only resolves a prompt starts quickly.
"""

from importlib import import_module
from typing import Any

_NAMES = {
    "loop.errors": "LoopError",
    "loop.events": "Cancelled Event",
    "loop.api.tasks": "init check classify Preview",
    "loop.api.runs": "run resume ask tell RunStatus",
    "loop.api.logs": "report verify Report Verification",
    "loop.api.decide": "versus label VersusResult LabelledPile",
    "loop.api.exporting": "export",
    "loop.runlog.writer": "LogWriter",
    "loop.api.evals": """evaluate quick_eval score baseline gate ci_gate compare compare_models
        validate scaffold digest EvalResult ModelComparison AssertionScores SavedBaseline
        SideBySide Validation Scaffolded Digest""",
    "loop.api.pins": "resolve ResolvedPrompt",
    "loop.api.packages": "package PackageResult",
    "loop.api.code_audit": "audit AuditResult",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
