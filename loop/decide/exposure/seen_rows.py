"""The rows that a prompt was fitted to or chosen on, as far as its own log tells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from loop.runlog.reader import RunLog
from loop.runlog.records import Row
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.same_row import same_as
from loop.tables.same_row.clusters import AnyRow

R = TypeVar("R", bound=AnyRow)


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
        return [row for row, twin in zip(rows, twins, strict=True) if twin is None]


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
