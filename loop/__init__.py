"""Improve a classifier's prompt unattended, and learn whether it really got better.

The names in `__all__` are the public API. Every module under `loop` is private. A name's module
loads when the name is first used, so an application that only resolves a prompt starts quickly.
"""

from importlib import import_module
from typing import Any

_NAMES = {
    "loop.analysis": "LogWriter",
    "loop.api.optimize": "check classify export init report resume run verify",
    "loop.api.evals": "evaluate quick_eval score baseline gate compare compare_models ci_gate validate scaffold digest",
    "loop.api.pins": "resolve",
    "loop.api.packages": "package",
    "loop.api.code_audit": "audit",
    "loop.errors": "LoopError",
    "loop.events": "Cancelled Event",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
