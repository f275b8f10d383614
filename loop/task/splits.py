"""Seeded, stratified splits that depend on the rows' content and never on their order."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from loop.runlog.records import Row
from loop.task.rows import SourceRow

B_SHARE = 0.3
C_SHARE = 0.2


def carve(
    rows: Sequence[SourceRow], axis: str, share: float, seed: int
) -> tuple[list[SourceRow], list[SourceRow]]:
    """What remains, and a share of each label. Copies of a text stay together."""
    copies: dict[str, list[SourceRow]] = {}
    for row in sorted(rows, key=lambda row: _rank(f"{seed}:{share}", row)):
        copies.setdefault(row.key, []).append(row)
    by_label: dict[str, list[list[SourceRow]]] = {}
    for group in copies.values():
        by_label.setdefault(min(row.labels[axis] for row in group), []).append(group)
    kept: list[SourceRow] = []
    carved: list[SourceRow] = []
    seen = 0
    for _, (first, *others) in sorted(by_label.items()):
        # The quota runs on from label to label, so that rounding does not add up.
        seen += len(first) + sum(map(len, others))
        kept += first
        for group in others:
            (carved if len(carved) + len(group) / 2 <= seen * share else kept).extend(group)
    return kept, carved


def shuffled(rows: Sequence[SourceRow], salt: str) -> list[Row]:
    """Rows with ids of their own, in an order where any leading part is a random sample."""
    uses: Counter[str] = Counter()
    result = []
    for row in sorted(rows, key=lambda row: _rank(salt, row)):
        name = row.id
        while uses[name]:
            uses[row.id] += 1
            name = f"{row.id}#{uses[row.id]}"
        uses[name] = 1
        result.append(Row(id=name, text=row.text, labels=row.labels))
    return result


def _rank(salt: str, row: SourceRow) -> tuple[bytes, str, str, str]:
    digest = hashlib.sha256(f"{salt}:{row.key}".encode()).digest()
    return digest, row.id, row.text, str(row.labels)
