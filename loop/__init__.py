"""Improve a classifier's prompt unattended, and learn whether it really got better.

The names in `__all__` are the public API. Every module under `loop` is private. A name's module
loads when the name is first used, so an application that only resolves a prompt starts quickly.
No module may share a name with a public function, since importing it would hide the function.
"""

from importlib import import_module
from typing import Any

_NAMES = {
    "loop.agents.install": "AgentSetup",
    "loop.code_audit.scan": "AuditResult audit",
    "loop.comparisons.recheck": "recheck",
    "loop.comparisons.rerun": "RerunResult rerun",
    "loop.comparisons.settle": "settle",
    "loop.comparisons.settle_result": "SettleResult",
    "loop.comparisons.versus": "versus",
    "loop.comparisons.versus_result": "VersusResult",
    "loop.errors": "LoopError",
    "loop.evals.gate_commands": "SavedBaseline SideBySide baseline ci_gate compare gate",
    "loop.evals.results": "EvalResult ModelComparison",
    "loop.evals.run_commands": "AssertionScores compare_models evaluate quick_eval score",
    "loop.evals.scaffolding": "Scaffolded scaffold",
    "loop.evals.validation": "Digest Validation digest validate",
    "loop.events": "Cancelled Event",
    "loop.importing.measuring": "import_run",
    "loop.importing.recorder": "GepaRecorder",
    "loop.inference.template": "Prediction",
    "loop.optimize.commands": "ask resume run tell",
    "loop.optimize.preview": "Preview check",
    "loop.optimize.status": "RunStatus TrimResult",
    "loop.optimize.trimming": "trim",
    "loop.pins.packages": "PackageResult package",
    "loop.pins.resolver": "ResolvedPrompt resolve",
    "loop.reports.kinds": "report verify",
    "loop.reports.summary": "Report",
    "loop.reports.verification": "Verification",
    "loop.request_log.commands": "ExportedPiles LoggedRequest LoggerStatus Pruned Routed",
    "loop.runlog.writer": "LogWriter",
    "loop.ship.calibrate": "CalibrationResult calibrate",
    "loop.ship.export": "export",
    "loop.ship.label": "LabelledPile classify label",
    "loop.ship.python_module": "ExportedClassifier",
    "loop.task.init": "init",
}
# A command with subcommands gives each function its own name as a prefix.
_SUBCOMMANDS = {
    ("loop.agents.install", "agent"): "install uninstall",
    ("loop.request_log.commands", "request_log"): """status configure serve start stop run install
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
