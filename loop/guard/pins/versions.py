"""Version ranges as npm writes them: `^1.2`, `~1.2.0`, `1.x`, `1.2.3`, `>=1.2 <2`, `^1 || ^2`."""

from collections.abc import Iterable

import nodesemver  # type: ignore[import-untyped]
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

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


def is_python_version(text: str) -> bool:
    """Such as `1.3` or `1.2.0.post1`, which are no semantic versions."""
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def highest_python(names: Iterable[str], wanted: str) -> str | None:
    """In PyPI's order. A range is npm's, unless it has an operator that only Python has."""
    stable = [name for name in filter(is_python_version, names) if not Version(name).is_prerelease]
    for name in sorted(stable, key=Version, reverse=True):
        version = Version(name)
        if any(operator in wanted for operator in ("~=", "!=", "==")):
            if version in SpecifierSet(wanted):
                return name
        elif highest([f"{version.major}.{version.minor}.{version.micro}"], wanted):
            return name
    return None
