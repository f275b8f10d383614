"""The limits and the pace of any command that calls a model."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loop.errors import LoopError, explain
from loop.models.retry import DEFAULT_RETRIES


class SettingsGroup(BaseModel):
    """A field's docstring is its flag's help, and its title what the help calls its value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """`None` stands for the default."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise LoopError(explain(error)) from None


class CallLimits(SettingsGroup):
    token_budget: int | None = Field(default=2_000_000, ge=1, title="N")
    """The most tokens to pay for."""
    cost_budget: float | None = Field(default=None, gt=0, title="USD")
    """The most US dollars to spend."""
    batch: bool = False
    """Use Anthropic's Message Batches, at half price."""
    concurrency: int | None = Field(default=None, ge=1, le=256, title="N")
    """The most calls at once. Default: 8."""
    retries: int = Field(default=DEFAULT_RETRIES, ge=0, title="N")
    """How often to retry a failed call before pausing."""


UNLIMITED = CallLimits(token_budget=None)
