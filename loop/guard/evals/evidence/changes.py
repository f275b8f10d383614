"""How a run differs from its baseline."""

from dataclasses import dataclass, field
from typing import Any

from loop.guard.evals.evidence.results import Status
from loop.guard.evals.inputs.specs import Direction
from loop.metrics.comparison import Verdict


@dataclass(frozen=True)
class Change:
    """Of a metric over the same cases."""

    before: float
    after: float
    delta: float
    interval: tuple[float, float] | None
    """95%, paired by case. `None` where the cases say nothing of how far the metric can move."""
    verdict: Verdict
    """What the interval shows, by the rule of a run. It informs the reader and decides nothing."""


@dataclass(frozen=True)
class RuleResult:
    model: str
    metric: str
    direction: Direction
    severity: str
    floor: float | None
    allowed_delta: float | None
    change: Change
    passed: bool


@dataclass(frozen=True)
class FlippedCase:
    model: str
    case_id: str
    worse: bool
    """On at least one metric. Otherwise the case got better."""
    scores: dict[str, tuple[float, float]]
    """The baseline's mean and the candidate's, for the metrics that changed."""
    before: str
    after: str
    """The outputs of the first trial that scored differently."""
    expected: dict[str, Any]


@dataclass(frozen=True)
class Regression:
    baseline: str
    """Its name."""
    rules: list[RuleResult]
    flips: list[FlippedCase]
    """Those that got worse come first."""
    only_in_run: list[str]
    only_in_baseline: list[str]
    """The ids of the cases that were not compared. A case that was edited is in both lists."""
    baseline_served_models: dict[str, list[str]]
    baseline_template: Any = field(repr=False)
    """`None` if the gate's record does not hold it."""

    @property
    def status(self) -> Status:
        broken = {rule.severity for rule in self.rules if not rule.passed}
        return "fail" if "blocker" in broken else "warning" if broken else "pass"
