"""A model, resolved once from its name. A `Session` opens it."""

from dataclasses import dataclass, field

from loop.runlog.usage import Price


@dataclass(frozen=True)
class Model:
    name: str
    price: Price | None = field(hash=False)
    """`None` if it is unknown."""
    fingerprint: str
    note: str | None = None
    """What a reader must know about it as a classifier."""
    description: str = ""
    """For a proposer: how this classifier reads a prompt."""
    is_metered: bool = False
    """Its calls are counted, cached and held to the budgets."""
    has_batches: bool = False
    is_pinned: bool = False
    """Its fingerprint names its very weights, so it cannot change unnoticed."""
    cache_name: str | None = None
    """What the answers of the user's own function are cached under."""
