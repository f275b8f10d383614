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
    "loop.api.decide": """versus settle label rerun VersusResult SettleResult LabelledPile
        RerunResult""",
    "loop.api.exporting": "export",
    "loop.inference.exported": "ExportedClassifier",
    "loop.inference.prediction": "Prediction",
    "loop.api.calibrating": "calibrate CalibrationResult",
    "loop.api.recheck": "recheck",
    "loop.api.importing": "import_run GepaRecorder",
    "loop.runlog.writer": "LogWriter",
    "loop.api.evals": """evaluate quick_eval score baseline gate ci_gate compare compare_models
        validate scaffold digest EvalResult ModelComparison AssertionScores SavedBaseline
        SideBySide Validation Scaffolded Digest""",
    "loop.api.pins": "resolve ResolvedPrompt",
    "loop.api.packages": "package PackageResult",
    "loop.api.code_audit": "audit AuditResult",
    "loop.api.agents": "AgentSetup",
    "loop.api.request_log": "LoggerStatus Routed LoggedRequest Pruned ExportedPiles",
}
# A command with subcommands gives each function its own name as a prefix.
_SUBCOMMANDS = {
    ("loop.api.agents", "agent"): "install uninstall",
    ("loop.api.request_log", "request_log"): """status configure serve start stop run install
        disable list_requests show prune export""",
}
_HOMES = {name: (module, name) for module, names in _NAMES.items() for name in names.split()} | {
    f"{command}_{name}": (module, name)
    for (module, command), names in _SUBCOMMANDS.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loop' has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(import_module(module), attribute)


def __dir__() -> list[str]:
    return __all__
