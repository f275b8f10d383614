"""The rows that a prompt was fitted to or chosen on, as far as its own log tells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from loop.runlog.reader import RunLog
from loop.runlog.records import Row
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.same_row import cluster, group_names, same_as
from loop.tables.same_row.clusters import AnyRow
from loop.task.units import COPIES
from loop.words import text_key

R = TypeVar("R", bound=AnyRow)
# Rows that are this few wordings, each filled in this often, are all near-duplicates.
_FEW_WORDINGS, _FILLINGS = 20, 3


@dataclass(frozen=True)
class Exposure:
    rows: list[SeenRow] = field(default_factory=list)
    is_complete: bool = True
    """False where another optimizer saw rows that nobody has named."""
    is_public: bool = True
    """All of them are from the own files of public tasks."""
    seed: int | None = None
    """Of the splits that it was tuned on."""

    @classmethod
    def logged(cls, tuned_on: TunedOn, is_public: bool) -> "Exposure":
        return Exposure() if tuned_on == TunedOn() else cls(**dict(tuned_on), is_public=is_public)

    def __or__(self, other: "Exposure") -> "Exposure":
        rows = {(row.text, row.group): row for row in (*self.rows, *other.rows)}
        return Exposure(
            list(rows.values()),
            self.is_complete and other.is_complete,
            self.is_public and other.is_public,
            other.seed if self.seed is None else self.seed,
        )

    @property
    def record(self) -> TunedOn:
        return TunedOn(rows=self.rows, is_complete=self.is_complete)

    def unseen(self, rows: Sequence[R]) -> list[R]:
        """Those that repeat none of its rows, nearly or exactly, and share no group with one."""
        twins = same_as(rows, self.rows)
        kept = [row for row, twin in zip(rows, twins, strict=True) if twin is None]
        if kept or not self._is_few_wordings():
            return kept
        # No split can keep such wordings apart, so the task's own splits go by the exact text.
        texts = {text_key(row.text) for row in self.rows}
        groups = {name for row in self.rows for name in _own_groups(row)}
        unrelated = (row for row in rows if groups.isdisjoint(_own_groups(row)))
        return [row for row in unrelated if text_key(row.text) not in texts]

    def _is_few_wordings(self) -> bool:
        wordings = len(set(cluster(self.rows)))
        texts = len({text_key(row.text) for row in self.rows})
        return wordings <= _FEW_WORDINGS and texts >= _FILLINGS * wordings


def _own_groups(row: AnyRow) -> list[str]:
    return [name for name in group_names(row.group) if not name.startswith(COPIES)]


def seen_rows(rows: Iterable[Row]) -> list[SeenRow]:
    return [SeenRow(text=row.text, fields=row.fields, group=row.group) for row in rows]


def logged_exposure(log: RunLog, iteration: int) -> Exposure:
    metadata = log.metadata
    earlier = Exposure.logged(metadata.tuned_on, metadata.public)
    # A later round keeps its ancestors' rows in their splits, so its baseline has seen A and B.
    is_tuned = iteration > 0 or any(run.best_iteration for run in metadata.ancestors)
    if not is_tuned or (metadata.optimizer and earlier.is_complete):
        return earlier
    splits = metadata.rows or {}
    own = seen_rows([*splits.get("A", ()), *splits.get("B", ())])
    return Exposure(own, bool(splits), metadata.public, metadata.seed) | earlier
