"""What a user may set for a run. Each setting is declared here once, for Python and the flags."""

from typing import Literal, NamedTuple

from pydantic import Field

from loop.inference.limits import CallLimits, SettingsGroup
from loop.runlog.records import Budgets

PROPOSAL_ATTEMPTS = 3
DEFAULT_TARGET = 0.9


class SearchDefaults(NamedTuple):
    policy: str
    candidates: int


# docs/search.md gives the measurements and the reasons behind these.
LOCAL_SEARCH = SearchDefaults("last", 4)
PAID_SEARCH = SearchDefaults("best", 1)


class SearchSettings(SettingsGroup):
    """Logged under these names, and fixed for the whole run."""

    seed: int = Field(default=42, ge=0, lt=2**53, title="N")
    """Fixes the splits and every draw."""
    target: float | None = Field(default=None, ge=0, title="F")
    """Stop when a new best on B reaches this. Default: 0.9, unless the start prompt is past it."""
    plateau: int = Field(default=3, ge=1, title="N")
    """Stop after this many iterations with no new best on B."""
    policy: Literal["last", "best", "pareto"] | None = None
    """Which prompt each edit builds on. The default depends on the models."""
    candidates: int | None = Field(default=None, ge=1, le=32, title="N")
    """Proposals raced in each iteration. The default depends on the models."""
    max_prompt_chars: int | None = Field(default=None, ge=1, title="N")
    """The length cap. Its default grows with the number of labels."""
    held_out: Literal["each", "end"] = "each"
    """Score C at each iteration, or only for the baseline and, at the end, the winner."""
    sample: int | None = Field(default=None, ge=1, title="N")
    """Score only this many rows of A, and of B. C stays whole."""
    cache_name: str | None = Field(default=None, min_length=1, title="NAME")
    """Cache your own function's answers under this name. Change it when the function changes."""
    proposer_note: str | None = Field(default=None, title="TEXT")
    """Tell readers who proposed the edits, and what they could see."""


class Changeable(CallLimits):
    """A resumed run may change these, but for `batch`. Each limit is the whole run's total."""

    max_iterations: int = Field(default=8, ge=0, title="N")
    """The most iterations after the baseline."""
    proposer_timeout: float = Field(default=600, gt=0, le=86_400, title="SECONDS")
    """How long a proposer's command may take."""

    @property
    def budgets(self) -> Budgets:
        return Budgets(
            iteration_cap=self.max_iterations,
            token_budget=self.token_budget,
            cost_budget=self.cost_budget,
        )


class Settings(Changeable, SearchSettings):
    """What a new run takes."""


def default_feedback_rows(labels: int) -> int:
    return min(600, max(15, 3 * labels))


def default_prompt_cap(start_prompt: str, labels: int) -> int:
    return len(start_prompt) + max(4000, len(start_prompt) // 2, 400 * labels)
