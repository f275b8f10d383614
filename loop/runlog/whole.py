"""Writes a log in one step, for work that has nothing to show until it is done."""

from collections.abc import Iterable
from pathlib import Path

from loop.outputs import OutputKind, write_file
from loop.runlog.setup import Record


def write_log(path: Path, records: Iterable[Record], *, replaces: OutputKind | None = None) -> None:
    lines = "".join(f"{record.model_dump_json()}\n" for record in records)
    write_file(path, lines, replaces=replaces)
