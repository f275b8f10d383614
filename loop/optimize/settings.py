"""What a user may set for a run, and the defaults."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loop.errors import LoopError, explain
from loop.models.client import DEFAULT_CONCURRENCY
from loop.models.retry import DEFAULT_RETRIES

PROPOSAL_ATTEMPTS = 3


class SearchDefaults(NamedTuple):
    policy: str
    candidates: int


# docs/search.md gives the measurements and the reasons behind these.
LOCAL_SEARCH = SearchDefaults("last", 4)
PAID_SEARCH = SearchDefaults("best", 1)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(default=42, ge=0, lt=2**53)
    max_iterations: int = Field(default=8, ge=0)
    target: float = Field(default=0.9, ge=0)
    plateau: int = Field(default=3, ge=1)
    token_budget: int = Field(default=2_000_000, ge=1)
    cost_budget: float | None = Field(default=None, gt=0)
    concurrency: int = Field(default=DEFAULT_CONCURRENCY, ge=1, le=256)
    retries: int = Field(default=DEFAULT_RETRIES, ge=0)
    batch: bool = False
    policy: Literal["last", "best", "pareto"] | None = None
    candidates: int | None = Field(default=None, ge=1, le=32)
    max_prompt_chars: int | None = Field(default=None, ge=1)


def parse_settings(**given: Any) -> Settings:
    """`None` stands for the default."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise LoopError(explain(error)) from None


def default_feedback_rows(labels: int) -> int:
    return min(600, max(15, 3 * labels))


def default_prompt_cap(start_prompt: str, labels: int) -> int:
    return len(start_prompt) + max(4000, len(start_prompt) // 2, 400 * labels)
