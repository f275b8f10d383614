"""Which iteration the next edit builds on. Logs name a policy, so none may change its choices."""

from collections.abc import Callable, Sequence

from loop.rules.policies import best, last, pareto
from loop.rules.selection import ValidationScore

ParentPolicy = Callable[[Sequence[ValidationScore], int], int]

POLICIES: dict[str, ParentPolicy] = {
    "last": last.choose_parent,
    "best": best.choose_parent,
    "pareto": pareto.choose_parent,
}
