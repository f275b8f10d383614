"""Private: what turns feedback into a revised prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from loop.optimize.feedback import Feedback


@dataclass(frozen=True)
class Proposal:
    prompt: str
    rationale: str
    summary: str
    examples: tuple[str, ...] | None = None
    """Ids in A, in order. `None` keeps the parent's."""


@dataclass(frozen=True)
class NoProposal:
    reason: str


class Proposer(Protocol):
    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        """An outcome for each feedback, in order."""
