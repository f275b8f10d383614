"""Divides rows into A, B and C: at random, by time, or as a column says. Never by file order."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

from loop.axes.axis import labels_in
from loop.errors import LoopError
from loop.runlog.records import SPLITS, Row, Split
from loop.task.rows import SourceRow, row_numbers
from loop.task.spec import TaskSpec
from loop.task.times import timestamps
from loop.words import text_key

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
# What remains of some rows, and a share of them.
Carver = Callable[[Rows, float], tuple[Rows, Rows]]


def divide(
    train: Rows, test: Rows, spec: TaskSpec, seed: int, notices: list[str]
) -> dict[Split, list[Row]]:
    """A split that neither the test file nor the split column fills is carved out of A."""
    parts = _as_named(train, spec) if spec.split_column else {"A": train, "B": [], "C": []}
    for split in SPLITS[:2] if test else ():
        parts[split] = _without(parts[split], test, "the test file", notices)
    parts["C"] += test
    carve = _by_time(spec.time_column) if spec.time_column else _at_random(spec.primary_axis, seed)
    for split, share in ((SPLITS[2], C_SHARE), (SPLITS[1], B_SHARE)):
        if not parts[split]:
            parts["A"], parts[split] = carve(parts["A"], share)
    # Only a split by group, time or column can have parted the copies of a text.
    parts["B"] = _without(parts["B"], parts["C"], "C", notices)
    parts["A"] = _without(parts["A"], parts["B"] + parts["C"], "B or C", notices)
    # C's order has no seed in it, so that runs on one test file share C's hash.
    return {s: shuffled(parts[s], "" if s == "C" else f"{seed}", notes=s == "A") for s in SPLITS}


def shuffled(rows: Sequence[SourceRow], salt: str, *, notes: bool = False) -> list[Row]:
    """Rows with ids of their own, in an order where any leading part is a random sample."""
    uses: Counter[str] = Counter()
    result = []
    for row in sorted(rows, key=lambda row: _rank(salt, row)):
        name = row.id
        while uses[name]:
            uses[row.id] += 1
            name = f"{row.id}#{uses[row.id]}"
        uses[name] = 1
        extras = {"notes": (notes and row.notes) or None, "group": _group(row) or None}
        result.append(Row(id=name, text=row.text, labels=row.labels, fields=row.fields, **extras))
    return result


def _as_named(rows: Rows, spec: TaskSpec) -> dict[Split, Rows]:
    parts: dict[Split, Rows] = {split: [] for split in SPLITS}
    homes: dict[str, Split] = {}
    for row in rows:
        if (split := _SPLIT_NAMES.get(text_key(row.split))) is None:
            raise LoopError(
                f"row {row.number}: {row.split[:40]!r} in {spec.split_column} names no split; "
                "use A, B and C, or train, validation and test"
            )
        if row.group and homes.setdefault(_group(row), split) != split:
            raise LoopError(
                f"row {row.number}: {spec.split_column} puts the {spec.group_column} "
                f"{row.group[:40]!r} in both {homes[_group(row)]} and {split}"
            )
        parts[split].append(row)
    return parts


def _at_random(axis: str, seed: int) -> Carver:
    """Takes the share of each label."""

    def carve(rows: Rows, share: float) -> tuple[Rows, Rows]:
        units = _units(sorted(rows, key=lambda row: _rank(f"{seed}:{share}", row)))
        if any(row.group for row in rows):
            # Or else large groups, which have more rows to come first with, would all stay in A.
            units.sort(key=lambda unit: _digest(f"{seed}:{share}:{_unit_of(unit[0])}"))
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
    """Units by label. One with several goes with its rarest, which most needs spreading."""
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


def _by_time(column: str) -> Carver:
    """Takes the newest. A group is as new as its newest row."""

    def carve(rows: Rows, share: float) -> tuple[Rows, Rows]:
        when = dict(zip((row.number for row in rows), timestamps(rows, column), strict=True))
        ordered = sorted(rows, key=lambda row: (-when[row.number], _rank("", row)))
        kept: Rows = []
        carved: Rows = []
        for unit in _units(ordered, copies_together=False):
            has_room = not kept and len(carved) + len(unit) / 2 <= len(rows) * share
            (carved if has_room or not carved else kept).extend(unit)
        return kept, carved

    return carve


def _units(rows: Rows, *, copies_together: bool = True) -> list[Rows]:
    """Rows that must share a split, in the order of their first."""
    units: dict[object, Rows] = {}
    for row in rows:
        units.setdefault(_unit_of(row) if row.group or copies_together else row.number, []).append(
            row
        )
    return list(units.values())


def _unit_of(row: SourceRow) -> str:
    return _group(row) or row.key


def _group(row: SourceRow) -> str:
    return text_key(row.group)


def _without(rows: Rows, later: Rows, place: str, notices: list[str]) -> Rows:
    reasons: dict[str, Callable[[SourceRow], str]] = {"text": lambda row: row.key, "group": _group}
    for what, key in reasons.items():
        taken = set(map(key, later)) - {""}
        if shared := sorted(row.number for row in rows if key(row) in taken):
            notices.append(f"left train {row_numbers(shared)} out: the {what} is also in {place}")
            rows = [row for row in rows if key(row) not in taken]
    return rows


def _rank(salt: str, row: SourceRow) -> tuple[bytes, str, str, str]:
    return _digest(f"{salt}:{row.key}"), row.id, row.text, str(row.labels)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
