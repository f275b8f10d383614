"""Keeps two forms of request out of one verdict."""

from collections.abc import Sequence
from typing import Any

from loop.errors import LoopError
from loop.inference.session import Session
from loop.optimize.plan import RunPlan
from loop.runlog.records import Iteration

# These change what a call costs, and not what the model reads.
_CACHE_HINTS = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options")


def require_same_form(plan: RunPlan, session: Session, steps: Sequence[Iteration]) -> None:
    """A server that needs a fallback now, or no longer does, is sent another request."""
    if not (steps and steps[0].request):
        return
    today = session.request_body(plan.predictor(*plan.baseline))
    if _without_hints(today) != _without_hints(steps[0].request):
        raise LoopError(
            f"{plan.model.name} is now sent another form of request than the baseline was, so "
            "their scores could not be compared. Go on from the best prompt so far, with "
            "`loop run --from LOG`"
        )


def _without_hints(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_hints(v) for k, v in value.items() if k not in _CACHE_HINTS}
    return [*map(_without_hints, value)] if isinstance(value, list) else value
