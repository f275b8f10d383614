"""Which iteration the next edit builds on. Logs name a policy, so none may change its choices."""

from collections.abc import Callable, Sequence

from loop.optimize.policies import best, last, pareto
from loop.optimize.standing import Standing

Policy = Callable[[Sequence[Standing], int], int]

POLICIES: dict[str, Policy] = {
    "last": last.choose_parent,
    "best": best.choose_parent,
    "pareto": pareto.choose_parent,
}
