"""Reads the price table and the user's overrides, and works out the cost of a call."""

import os
import re
from math import prod
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.runlog.setup import Price, Rates, Usage
from loop.tables.text_files import read_text

BATCH_DISCOUNT = 0.5
# A write that the prompt cache keeps for an hour costs this many times the price of input.
_HOUR_WRITE_FACTOR = 2
# These settings of a request multiply every price.
_SURCHARGES = {
    ("speed", "fast"): 2.0,
    ("service_tier", "fast"): 2.0,
    ("service_tier", "priority"): 2.0,
    ("service_tier", "ultrafast"): 6.0,
    ("inference_geo", "us"): 1.1,
}
FREE = Price(input=0, output=0, cache_read=0, cache_write=0)

_BUNDLED = Path(__file__).with_name("prices.toml")


def prices_date() -> str:
    return str(_table(_BUNDLED)["as_of"])


def price_of(model: str) -> Price | None:
    """Looks a model up. A dated snapshot that is not listed has the price of its plain name."""
    undated = re.sub(r"-20\d\d-?\d\d-?\d\d$", "", model)
    for path in filter(None, [os.environ.get("LOOP_PRICES"), str(_BUNDLED)]):
        table = _table(Path(path))
        if isinstance(entry := table.get(model, table.get(undated)), dict):
            try:
                return Price.model_validate(_with_cache_prices(entry), extra="forbid")
            except ValidationError as error:
                raise LoopError(f"{path}, {model}: {explain(error)}") from None
    return None


def cost_of(usage: Usage, price: Price | None, *, batched: bool = False) -> float | None:
    if price is None:
        return None
    rates = _rates_for(usage, price)
    dollars = (
        usage.input_tokens * rates.input
        + usage.output_tokens * rates.output
        + usage.cache_read_tokens * rates.cache_read
        + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * rates.cache_write
        + usage.cache_write_1h_tokens * rates.input * _HOUR_WRITE_FACTOR
    ) / 1e6
    return dollars * BATCH_DISCOUNT if batched else dollars


def surcharge(body: dict[str, Any] | None) -> float:
    """Returns the factor by which an application's request raises the prices in the table."""
    return prod(x for (key, value), x in _SURCHARGES.items() if body and body.get(key) == value)


def _rates_for(usage: Usage, price: Price) -> Rates:
    """Picks the tier of prices. For several calls together, their mean prompt decides."""
    prompt_tokens = (usage.tokens - usage.output_tokens) / max(1, usage.calls)
    reached = [tier for tier in price.tiers if prompt_tokens > tier.above]
    return max(reached, key=lambda tier: tier.above) if reached else price


def _with_cache_prices(entry: Any) -> Any:
    """Fills in each missing price of the prompt cache with the price of input."""
    if not isinstance(entry, dict):
        return entry
    filled = dict.fromkeys(("cache_read", "cache_write"), entry.get("input")) | entry
    if isinstance(tiers := entry.get("tiers"), list):
        filled["tiers"] = [_with_cache_prices(tier) for tier in tiers]
    return filled


def _table(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except (OSError, ValueError, RecursionError) as error:
        raise LoopError(f"cannot read the prices in {path}: {error}") from None
