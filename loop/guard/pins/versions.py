"""Version ranges as npm writes them: `^1.2`, `~1.2.0`, `1.x`, `1.2.3`, `>=1.2 <2`, `^1 || ^2`."""

from collections.abc import Iterable

import nodesemver  # type: ignore[import-untyped]

from loop.errors import LoopError

_LONGEST_RANGE = 256


def is_exact(wanted: str) -> bool:
    """Whether it names one stable version."""
    version = nodesemver.parse(wanted, loose=False)
    return version is not None and not version.prerelease


def highest(names: Iterable[str], wanted: str) -> str | None:
    """The name of the highest stable version in the range. Other names are passed over."""
    spaced = wanted.replace(",", " ").strip()
    if not 0 < len(spaced) <= _LONGEST_RANGE or not nodesemver.valid_range(spaced, loose=False):
        raise LoopError(f"{wanted!r} is not a version range such as ^1.2.0, ~1.2.0 or 1.2.0")
    found: str | None = nodesemver.max_satisfying([*filter(is_exact, names)], spaced, loose=False)
    return found
