"""Reads a column of times well enough to put its rows in order."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from loop.errors import LoopError
from loop.task.rows import SourceRow

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")


def timestamps(rows: Sequence[SourceRow], column: str) -> list[float]:
    """A column of plain numbers is taken as it is. A time with no zone is taken as UTC."""
    with suppress(ValueError):
        numbers = [float(row.time) for row in rows]
        if all(map(math.isfinite, numbers)):
            return numbers
    day_first = _day_comes_first(rows, column)
    return [_timestamp(row, column, day_first) for row in rows]


def _day_comes_first(rows: Sequence[SourceRow], column: str) -> bool:
    dates = [(row, found) for row in rows if (found := _DAY_AND_MONTH.match(row.time))]
    day_first = any(int(date[1]) > 12 or date[2] == "." for _, date in dates)
    month_first = any(int(date[3]) > 12 for _, date in dates)
    if dates and day_first == month_first:
        row = dates[0][0]
        raise LoopError(
            f"row {row.number}: in {column}, {row.time!r} may have the day or the month first, and "
            "the other rows do not settle it; write dates as 2026-03-04"
        )
    return day_first


def _timestamp(row: SourceRow, column: str, day_first: bool) -> float:
    from dateutil import parser

    # The parser would turn 2026-03-04 round too.
    swapped = day_first and bool(_DAY_AND_MONTH.match(row.time))
    try:
        moment = parser.parse(row.time, default=datetime(2000, 1, 1), dayfirst=swapped)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, ArithmeticError):
        raise LoopError(
            f"row {row.number}: in {column}, {row.time[:40]!r} is not a date, a time or a number"
        ) from None
