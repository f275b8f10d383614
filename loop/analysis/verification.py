"""Recomputes everything in a log that follows from its rows, prompts and predictions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import isclose
from typing import Any

from pydantic import BaseModel

from loop.analysis.expectations import Expectation, expectations
from loop.results import Result
from loop.runlog.dialects import NATIVE
from loop.runlog.reader import RunLog

_LONGEST_SHOWN = 70
_EXACT = 1e-9


@dataclass(frozen=True)
class Mismatch:
    line: int
    field: str
    problem: str

    def __str__(self) -> str:
        return f"line {self.line}, {self.field}: {self.problem}"


@dataclass(frozen=True)
class Verification(Result):
    """True when nothing in the log contradicts the rest."""

    mismatch: Mismatch | None
    """The first one."""
    checked: list[str]
    unchecked: list[str]
    """What this log gives no means to recompute."""

    @property
    def ok(self) -> bool:
        return self.mismatch is None

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | super().to_dict()


def verify(log: RunLog) -> Verification:
    # Unversioned logs round each figure to three places.
    tolerance = _EXACT if log.dialect is NATIVE else 2.1e-3
    coverage = _coverage(log)
    return Verification(
        mismatch=first_mismatch(expectations(log), tolerance),
        checked=[name for name, covered in coverage.items() if covered],
        unchecked=[name for name, covered in coverage.items() if not covered],
    )


def first_mismatch(
    by_line: Iterable[tuple[int, Expectation]], tolerance: float = _EXACT
) -> Mismatch | None:
    mismatches = (
        Mismatch(line, field, problem)
        for line, expectation in by_line
        for field, problem in _problems(expectation, tolerance)
    )
    return next(mismatches, None)


def _coverage(log: RunLog) -> dict[str, bool]:
    own_rules = log.metadata.policy is not None
    coverage = {
        "split hashes": log.metadata.rows is not None,
        "scores": log.has_predictions or not log.iterations,
        "diffs": log.dialect is NATIVE,
    }
    if not log.metadata.calibrates:  # A fit has no search.
        coverage |= {"parent choices": own_rules, "the stop decision": own_rules}
    if any(step.probabilities for step in log.iterations):
        coverage["that the answers follow from the probabilities"] = True
    if any(step.calibration for step in log.iterations):
        coverage["the calibration"] = True
    if log.metadata.optimizer:
        coverage[f"{log.metadata.optimizer}'s own scores"] = False
    if log.metadata.held_out == "end":
        coverage["that C was scored only for the baseline and the winner"] = True
    if log.metadata.sample:
        coverage["the sample of A and B"] = True
    if summary := log.summary:
        coverage |= {"the best iteration": not summary.winner_is_declared, "the summary": True}
    return coverage


def _problems(expectation: Expectation, tolerance: float) -> Iterator[tuple[str, str]]:
    field, logged, expected, problem = expectation
    for path, found, wanted in _differences(field, logged, expected, tolerance):
        yield (
            path,
            problem or f"the log has {_shown(found)}, and recomputing gives {_shown(wanted)}",
        )


def _differences(
    path: str, logged: Any, expected: Any, tolerance: float
) -> Iterator[tuple[str, Any, Any]]:
    logged, expected = (dict(x) if isinstance(x, BaseModel) else x for x in (logged, expected))
    if isinstance(logged, Mapping) and isinstance(expected, Mapping):
        for key in {**expected, **logged}:
            # Another writer need not count the unanswered rows.
            if key != "unanswered" or logged.get(key) is not None or path.endswith("f1"):
                yield from _differences(
                    f"{path}.{key}", logged.get(key), expected.get(key), tolerance
                )
    elif isinstance(logged, float) and isinstance(expected, float):
        if not isclose(logged, expected, abs_tol=tolerance):
            yield path, logged, expected
    elif logged != expected:
        yield path, logged, expected


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "an object"
    return "null" if value is None else str(value)[:_LONGEST_SHOWN]
