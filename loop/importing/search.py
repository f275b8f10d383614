"""What another optimizer did, as far as it says, whatever it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from statistics import fmean
from typing import Any

from loop.runlog.parts import joined
from loop.runlog.records import Rejection

GEPA = "GEPA"


@dataclass
class ImportedCandidate:
    parts: dict[str, str]
    parents: list[int] = field(default_factory=list)
    score: float | None = None
    """By the optimizer's own metric, on its own validation rows."""
    row_scores: dict[str, float] = field(default_factory=dict)
    request: str | None = None
    """What its proposer was sent."""
    rationale: str | None = None
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed since the candidate before it."""

    @property
    def prompt(self) -> str:
        return joined(self.parts)

    def set_scores(self, by_row: Mapping[Any, float], overall: float | None = None) -> None:
        """A log has no room for a score that is not a number."""
        if by_row and all(map(isfinite, by_row.values())):
            self.row_scores = {str(row): float(score) for row, score in by_row.items()}
            self.score = fmean(self.row_scores.values())
        elif overall is not None and isfinite(overall):
            self.score = overall


@dataclass
class ImportedSearch:
    optimizer: str
    candidates: list[ImportedCandidate]
    """The seed first, and each after its parents."""
    winner: int | None = None
    """`None` leaves it to the scores."""
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed after the last candidate."""
    examples: list[Any] = field(default_factory=list)
    """Rows that it is known to have seen, in the optimizer's own form."""
    knows_examples: bool = False
    """It saw no others."""
    fewest_examples: int = 0
    """It saw at least so many, so a shorter list of them is not whole."""
    notices: list[str] = field(default_factory=list)
