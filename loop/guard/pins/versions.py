"""Version ranges as npm writes them: `^1.2`, `~1.2.0`, `1.x`, `1.2.3`, `>=1.2 <2`, `^1 || ^2`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from loop.errors import LoopError

Version = tuple[int, ...]
_NUMBER = r"(0|[1-9][0-9]{0,17})"
_STABLE = rf"v?{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:\+[\w.-]+)?"
_TERM = rf"(\^|~|>=|<=|>|<|=)?v?(?:[xX*]|{_NUMBER}(?:\.{_NUMBER})?(?:\.{_NUMBER})?)(?:\.[xX*])*"
_BEYOND_ALL = (10**18,)


class _Span(NamedTuple):
    first: Version
    beyond: Version


def is_exact(wanted: str) -> bool:
    return bool(re.fullmatch(_STABLE, wanted))


def highest(names: Iterable[str], wanted: str) -> str | None:
    """The name of the highest stable version in the range. Other names are passed over."""
    choices = [_spans(choice, wanted) for choice in wanted.split("||")]
    fitting = []
    for name in names:
        if found := re.fullmatch(_STABLE, name):
            version = tuple(map(int, found.groups()))
            if any(all(s.first <= version < s.beyond for s in spans) for spans in choices):
                fitting.append((version, name))
    return max(fitting)[1] if fitting else None


def _spans(choice: str, wanted: str) -> list[_Span]:
    terms = re.sub(r"(?<=[<>=^~])\s+", "", choice).replace(",", " ").split()
    matches = [found for term in terms if (found := re.fullmatch(_TERM, term))]
    if not terms or len(matches) < len(terms):
        raise LoopError(f"{wanted!r} is not a version range such as ^1.2.0, ~1.2.0 or 1.2.0")
    return [
        _span(found[1], tuple(int(number) for number in found.groups()[1:] if number))
        for found in matches
    ]


def _span(operator: str | None, given: Version) -> _Span:
    match operator:
        case "^":
            leading = next((at for at, number in enumerate(given) if number), len(given))
            return _Span(given, _after(given[: leading + 1]))
        case "~":
            return _Span(given, _after(given[:2]))
        case ">=":
            return _Span(given, _BEYOND_ALL)
        case ">":
            return _Span(_after(given), _BEYOND_ALL)
        case "<=":
            return _Span((), _after(given))
        case "<":
            return _Span((), given)
    return _Span(given, _after(given))


def _after(prefix: Version) -> Version:
    """The first version that does not start with the prefix."""
    return (*prefix[:-1], prefix[-1] + 1) if prefix else _BEYOND_ALL
