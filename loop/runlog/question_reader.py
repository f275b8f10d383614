"""Moved to `reader` and `comparison_logs`."""

from pathlib import Path

from loop.runlog.comparison_logs import ComparisonLog as ComparisonLog
from loop.runlog.comparison_logs import SettlementLog as SettlementLog
from loop.runlog.reader import read_as


def read_comparison(path: Path) -> ComparisonLog:
    return read_as(ComparisonLog, path)


def read_settlement(path: Path) -> SettlementLog:
    return read_as(SettlementLog, path)
