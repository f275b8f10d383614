"""Rows that are not independent, and so share a split and count as one in a verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from loop.tables.same_row import GROUP_SEPARATOR, cluster, group_names
from loop.tables.same_row.disjoint_sets import DisjointSets
from loop.task.rows import SourceRow, row_numbers
from loop.words import text_key

# Starts the `group` of near-duplicates that have none of their own.
COPIES = "copies-"

# Groups are joined up to a tenth of the rows, or one text that many send would join them all.
_JOINED_SHARE, _LEAST_JOINED, _MOST_JOINED = 0.1, 10, 100


def with_clusters(rows: Sequence[SourceRow]) -> list[SourceRow]:
    firsts = cluster(rows)
    least: dict[int, str] = {}
    for row, first in zip(rows, firsts, strict=True):
        least[first] = min(row.key, least.get(first, row.key))
    return [replace(row, cluster=least[first]) for row, first in zip(rows, firsts, strict=True)]


def split_units(rows: Sequence[SourceRow]) -> list[str]:
    """For each row, the name of what goes to a split with it.

    An exact repeat joins no groups: that is a stock phrase more often than a copy.
    """
    near = {row.cluster for row in rows if row.cluster != row.key}
    return [unit[0].group or unit[0].cluster for unit in _joined(rows, near)]


def verdict_groups(rows: Sequence[SourceRow]) -> list[str | None]:
    """For each row of one split, its `group` in the log."""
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
    """For each row, one row of each group or cluster that the `joining` clusters tie to its own."""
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
    """Leaves out the rows that would give away a row of a later split."""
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
    """Exact repeats have their notice already."""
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
