"""What every kind of log has: a first record that describes it, and records by line."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from loop.runlog.dialects import NATIVE, Dialect
from loop.runlog.lines import LogFile
from loop.runlog.setup import Record

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Log(LogFile):
    kind: ClassVar[str]
    record_types: ClassVar[tuple[type[Record], ...]]
    """The first is that of the first record, and of no other."""

    metadata: Any
    records: Mapping[int, Any]
    """Every known record, by line number."""
    dialect: Dialect = NATIVE

    @staticmethod
    def check(record: Any, earlier: list[Any]) -> None:
        """Raises `ValueError`, naming the field, unless the record can follow the earlier ones."""

    def every(self, kind: type[R]) -> list[R]:
        return [record for record in self.records.values() if isinstance(record, kind)]
