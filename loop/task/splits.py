"""Divides rows into A, B and C: at random, by time, or as a column says, and never by file order.

Rows that are not independent, such as near-duplicates or the rows of one group, share a split and
count as one in a verdict.
"""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from loop.axes.axis import Axis, labels_in
from loop.errors import LoopError
from loop.runlog.records import SPLITS, Row, Split
from loop.tables.duplicates import COPIES, GROUP_SEPARATOR, DisjointSets, cluster, group_names
from loop.task.rows import SourceRow, row_numbers
from loop.task.spec import TaskSpec
from loop.text import text_key

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")

# Groups are joined up to a tenth of the rows, or one text that many send would join them all.
_JOINED_SHARE, _LEAST_JOINED, _MOST_JOINED = 0.1, 10, 100

B_SHARE = 0.3
C_SHARE = 0.2
# With fewer groups than this for each label, keeping labels in proportion would starve a split.
_GROUPS_PER_STRATUM = 10

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("a", "train", "training"), "A"),
    **dict.fromkeys(("b", "validation", "valid", "val", "dev"), "B"),
    **dict.fromkeys(("c", "test", "testing"), "C"),
}

Rows = list[SourceRow]
Name = TypeVar("Name", bound=Hashable)
# What remains of some rows, and a share of them.
Splitter = Callable[[Rows, float], tuple[Rows, Rows]]


def timestamps(rows: Sequence[SourceRow], column: str) -> list[float]:
    """Return each row's time as a number. A time with no zone is taken as UTC."""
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


def with_clusters(rows: Sequence[SourceRow]) -> list[SourceRow]:
    firsts = cluster(rows)
    least: dict[int, str] = {}
    for row, first in zip(rows, firsts, strict=True):
        least[first] = min(row.key, least.get(first, row.key))
    return [replace(row, cluster=least[first]) for row, first in zip(rows, firsts, strict=True)]


def split_units(rows: Sequence[SourceRow]) -> list[str]:
    """Return for each row the name of the unit that goes to a split with it.

    An exact repeat joins no groups, since it is a stock phrase more often than a copy.
    """
    near = {row.cluster for row in rows if row.cluster != row.key}
    return [unit[0].group or unit[0].cluster for unit in _joined(rows, near)]


def verdict_groups(rows: Sequence[SourceRow]) -> list[str | None]:
    """Return the `group` that the log gives each row of one split."""
    groups: list[str | None] = []
    for unit in _joined(rows, {row.cluster for row in rows}):
        if len(unit) == 1 or not any(row.group for row in unit):
            groups.append(unit[0].group or None)
        else:
            names = {name for row in unit for name in row.group.split(GROUP_SEPARATOR)}
            groups.append(GROUP_SEPARATOR.join(sorted(names - {""})))
    sizes = Counter(row.cluster for row in rows)
    return [
        group or (f"{COPIES}{row.cluster[:10]}" if sizes[row.cluster] > 1 else None)
        for row, group in zip(rows, groups, strict=True)
    ]


def _joined(rows: Sequence[SourceRow], joining: set[str]) -> list[list[SourceRow]]:
    """Return for each row one row of every group or cluster that `joining` ties to its own."""
    if not any(row.group for row in rows):
        return [[row] for row in rows]
    examples = {row.group or row.cluster: row for row in rows}
    places = {name: at for at, name in enumerate(sorted(examples))}
    own = [places[row.group or row.cluster] for row in rows]
    sizes = Counter(own)
    cap = min(_MOST_JOINED, max(_LEAST_JOINED, int(len(rows) * _JOINED_SHARE)))
    sets = DisjointSets((sizes[at] for at in places.values()), cap)
    previous: dict[str, int] = {}
    for name, at in sorted(zip((row.cluster for row in rows), own, strict=True)):
        if name in joining:
            sets.join(previous.get(name, at), at)
            previous[name] = at
    members = defaultdict(list)
    for name, at in places.items():
        members[sets.find(at)].append(examples[name])
    return [members[sets.find(at)] for at in own]


def without_twins(
    rows: list[SourceRow], later: Sequence[SourceRow], place: str, notices: list[str]
) -> list[SourceRow]:
    """Leave out the rows that would give away a row of a later split."""
    keys, clusters = {row.key for row in later}, {row.cluster for row in later}
    groups = {name for group in {row.group for row in later} for name in group_names(group)}
    kept, left_out = [], defaultdict(list)
    for row in rows:
        if row.key in keys:
            left_out["the text is also"].append(row.number)
        elif not groups.isdisjoint(group_names(row.group)):
            left_out["the group is also"].append(row.number)
        elif row.cluster in clusters:
            left_out["a near-duplicate is"].append(row.number)
        else:
            kept.append(row)
    for reason, numbers in sorted(left_out.items(), reverse=True):
        notices.append(f"left train {row_numbers(sorted(numbers))} out: {reason} in {place}")
    return kept


def twin_notices(rows: Sequence[SourceRow], file: str, *, has_swap: bool) -> list[str]:
    """Return the notices on near-duplicates and mirrors. Exact repeats have theirs already."""
    firsts: dict[str, SourceRow] = {}
    keys, orders = set(), set()
    near, mirrors = list[int](), list[int]()
    for row in rows:
        first = firsts.setdefault(row.cluster, row)
        unordered = tuple(sorted(map(text_key, row.fields.values())))
        # A row of an earlier log has no number.
        if first is not row and row.key not in keys and row.number:
            (mirrors if unordered and unordered in orders else near).append(row.number)
        keys.add(row.key)
        orders.add(unordered)
    notices = []
    together = "stay in one split, and count as one in the verdict"
    if near:
        notices.append(
            f"{file} has a near-duplicate of an earlier row in {row_numbers(near)}; "
            f"such copies {together}"
        )
    if mirrors:
        hint = "" if has_swap else ". [swap] in task.toml asks each row in both orders"
        notices.append(
            f"{file} has the mirror of an earlier row, with two columns swapped, in "
            f"{row_numbers(mirrors)}; mirrors {together}{hint}"
        )
    return notices


def divide(
    train: Rows, test: Rows, spec: TaskSpec, seed: int, notices: list[str]
) -> dict[Split, list[Row]]:
    """Split the rows. A split that no test file or split column fills is carved out of A."""
    rows = with_clusters([*train, *test])
    train, test = rows[: len(train)], rows[len(train) :]
    has_swap = spec.swap is not None
    found = twin_notices(train, "the table", has_swap=has_swap)
    found += twin_notices(test, "the test file", has_swap=has_swap)
    parts = _parts(train, test, spec, seed, found)
    if not all(parts.values()) and _is_few_wordings(train, spec):
        found = [
            "the rows are a few wordings filled in again and again, too few to keep each in one "
            "split; a score says little about any other text"
        ]
        parts = _parts_by_exact_text(train, test, spec, seed, found)
    notices += found
    # C's order has no seed in it, so that runs on one test file share C's hash.
    return {s: shuffled(parts[s], "" if s == "C" else f"{seed}", notes=s == "A") for s in SPLITS}


def shuffled(rows: Sequence[SourceRow], salt: str, *, notes: bool = False) -> list[Row]:
    """Return the rows with unique ids, in an order where any leading part is a random sample."""
    if not all(row.cluster for row in rows):
        rows = with_clusters(rows)
    ordered = sorted(rows, key=lambda row: _rank(salt, row.key, row))
    uses: Counter[str] = Counter()
    result = []
    for row, group in zip(ordered, verdict_groups(ordered), strict=True):
        name = row.id
        while uses[name]:
            uses[row.id] += 1
            name = f"{row.id}#{uses[row.id]}"
        uses[name] = 1
        extras = {"notes": (notes and row.notes) or None, "group": group}
        result.append(Row(id=name, text=row.text, labels=row.labels, fields=row.fields, **extras))
    return result


def unused_labels(rows: Mapping[Split, Sequence[Row]], axis: Axis) -> list[str]:
    """Return the labels that no row of any split has."""
    used = {x for part in rows.values() for row in part for x in labels_in(row.labels[axis.name])}
    return [label for label in axis.labels if label not in used]


def _parts(
    train: Rows, test: Rows, spec: TaskSpec, seed: int, notices: list[str]
) -> dict[Split, Rows]:
    # Rows that were chosen by where two prompts differ are no random sample, so they only train.
    chosen = [row for row in (*train, *test) if row.is_from_sheet]
    train, test = ([row for row in rows if not row.is_from_sheet] for rows in (train, test))
    parts: dict[Split, Rows] = {"A": train, "B": [], "C": []}
    if spec.split_column:
        parts = _as_named(train, spec)
    for split in SPLITS[:2] if test else ():
        parts[split] = without_twins(parts[split], test, "the test file", notices)
    parts["C"] += test
    carve = _by_time(spec.time_column) if spec.time_column else _at_random(spec.primary_axis, seed)
    for split, share in ((SPLITS[2], C_SHARE), (SPLITS[1], B_SHARE)):
        if not parts[split]:
            parts["A"], parts[split] = carve(parts["A"], share)
    # Only a split by group, time or column can have parted the copies of a text.
    parts["B"] = without_twins(parts["B"], parts["C"], "C", notices)
    parts["A"] = without_twins(parts["A"] + chosen, parts["B"] + parts["C"], "B or C", notices)
    return parts


def _is_few_wordings(train: Rows, spec: TaskSpec) -> bool:
    """Return whether each label has only a wording or two, which many rows fill in."""
    labels = {label for row in train for label in labels_in(row.labels[spec.primary_axis])}
    clusters = len({row.cluster for row in train})
    return clusters <= 2 * len(labels) and len({row.key for row in train}) >= 3 * clusters > 0


def _parts_by_exact_text(
    train: Rows, test: Rows, spec: TaskSpec, seed: int, notices: list[str]
) -> dict[Split, Rows]:
    """Split by exact text. The rows keep their clusters, so a verdict counts each wording once."""
    clusters = {row.key: row.cluster for row in (*train, *test)}
    train, test = ([replace(row, cluster=row.key) for row in rows] for rows in (train, test))
    return {
        split: [replace(row, cluster=clusters[row.key]) for row in rows]
        for split, rows in _parts(train, test, spec, seed, notices).items()
    }


def _as_named(rows: Rows, spec: TaskSpec) -> dict[Split, Rows]:
    parts: dict[Split, Rows] = {split: [] for split in SPLITS}
    homes: dict[str, Split] = {}
    for row in rows:
        if (split := _SPLIT_NAMES.get(text_key(row.split))) is None:
            raise LoopError(
                f"row {row.number}: {row.split[:40]!r} in {spec.split_column} names no split; "
                "use A, B and C, or train, validation and test"
            )
        if row.group and homes.setdefault(row.group, split) != split:
            raise LoopError(
                f"row {row.number}: {spec.split_column} puts the {spec.group_column} "
                f"{row.group[:40]!r} in both {homes[row.group]} and {split}"
            )
        parts[split].append(row)
    return parts


def _at_random(axis: str, seed: int) -> Splitter:
    """Return a splitter that takes its share of each label at random."""

    def carve(rows: Rows, share: float) -> tuple[Rows, Rows]:
        ordered = sorted(rows, key=lambda row: _rank(f"{seed}:{share}", row.cluster, row))
        by_name = _grouped(ordered, split_units(ordered))
        names = list(by_name)
        if any(row.group for row in rows):
            # Or else large groups, which have more rows to come first with, would all stay in A.
            names.sort(key=lambda name: _digest(f"{seed}:{share}:{name}"))
        units = [by_name[name] for name in names]
        kept: Rows = []
        carved: Rows = []
        seen = 0
        for _, (first, *others) in sorted(_strata(units, axis).items()):
            # The quota runs on from label to label, so that rounding does not add up.
            seen += len(first) + sum(map(len, others))
            kept += first
            for unit in others:
                (carved if len(carved) + len(unit) / 2 <= seen * share else kept).extend(unit)
        return kept, carved

    return carve


def _strata(units: list[Rows], axis: str) -> dict[str, list[Rows]]:
    """Group the units by label. One with several goes with its rarest, to spread that out."""
    rows = [row for unit in units for row in unit]
    sizes = Counter(label for row in rows for label in labels_in(row.labels[axis]))
    is_grouped = any(row.group for row in rows)
    if is_grouped and len(units) < _GROUPS_PER_STRATUM * len(sizes):
        return {"": units}
    is_mixed = is_grouped or any(isinstance(row.labels[axis], list) for row in rows)
    strata: dict[str, list[Rows]] = {}
    for unit in units:
        labels = sorted(label for row in unit for label in labels_in(row.labels[axis])) or [""]
        strata.setdefault(min(labels, key=sizes.__getitem__) if is_mixed else labels[0], []).append(
            unit
        )
    return strata


def _by_time(column: str) -> Splitter:
    """Return a splitter that takes the newest rows. A group is as new as its newest row."""

    def carve(rows: Rows, share: float) -> tuple[Rows, Rows]:
        when = dict(zip((row.number for row in rows), timestamps(rows, column), strict=True))
        ordered = sorted(rows, key=lambda row: (-when[row.number], _rank("", row.key, row)))
        kept: Rows = []
        carved: Rows = []
        for unit in _grouped(ordered, (row.group or row.number for row in ordered)).values():
            has_room = not kept and len(carved) + len(unit) / 2 <= len(rows) * share
            (carved if has_room or not carved else kept).extend(unit)
        return kept, carved

    return carve


def _grouped(rows: Rows, names: Iterable[Name]) -> dict[Name, Rows]:
    """Group the rows by name, in the order of each group's first row."""
    units: dict[Name, Rows] = {}
    for row, name in zip(rows, names, strict=True):
        units.setdefault(name, []).append(row)
    return units


def _rank(salt: str, key: str, row: SourceRow) -> tuple[bytes, str, str, str]:
    return _digest(f"{salt}:{key}"), row.id, row.text, str(row.labels)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
