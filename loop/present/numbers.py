"""Numbers as they are written everywhere."""

from collections.abc import Sequence

NOT_MEASURED = "not measured"


def score(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    if value is None:
        return NOT_MEASURED
    return f"{value:+.3f}" if value else "0.000"


def span(interval: tuple[float, float]) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.3g}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return NOT_MEASURED
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def listing(names: Sequence[str], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
