"""What calls used, and the prices that they were paid at."""

from typing import Self

from pydantic import Field

from loop.runlog.setup import Record, is_empty


class Usage(Record):
    """Calls that were paid for. A reply found in the reply cache adds nothing."""

    calls: int = 0
    input_tokens: int = 0
    """Input that was neither read from nor written to the provider's prompt cache."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + self.output_tokens + cached

    def __add__(self, other: Self) -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})


class Rates(Record):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float = Field(ge=0)
    cache_write: float = Field(ge=0)


class PriceTier(Rates):
    above: int = Field(ge=0)
    """These rates hold for a call whose prompt has more tokens than this."""


class Price(Rates):
    tiers: list[PriceTier] = Field(default=[], exclude_if=is_empty)
