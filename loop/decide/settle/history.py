"""What the settlements beside a log already hold: labels, sheets that are out, and looks spent."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from loop.analysis.follow_ups import log_id, settlements_in, without_copies
from loop.analysis.settlement import Settlement
from loop.decide.settle.sheets import TextKey, row_key
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.comparisons import Sheet
from loop.runlog.reader import AnyLog, read_as
from loop.runlog.setup import ScoredSetup


@dataclass(frozen=True)
class SettlementHistory:
    logs: list[SettlementLog]
    """Of this verdict, the oldest first, without copies."""
    related: list[SettlementLog]
    """All that label the same axis of the same task, whatever they settle."""
    looks: int
    """Another pool, objective or judge, or a copy of a log, does not start the count again."""

    @classmethod
    def beside(cls, source: AnyLog) -> Self:
        found = settlements_in(source.path.parent)
        if isinstance(source, SettlementLog):
            settled = source.metadata.settles_id
            found.append(source)
        else:
            settled = log_id(source)
        # Its own log, if that cannot be read, is an error: to begin again would lose its labels.
        usual = source.path.with_name(f"{source.path.stem}.settle.jsonl")
        if usual.is_file() and usual not in {log.path for log in found}:
            read_as(SettlementLog, usual)
        own = [log for log in found if log.metadata.settles_id == settled]
        logs = without_copies(own, source.path)
        for log in logs:
            if mismatch := Settlement(log).verify().mismatch:
                raise LoopError(f"{log.path} was changed, so it cannot be continued: {mismatch}")
        task = source.metadata.task, _label_set(source.metadata)
        related = [log for log in found if (log.metadata.task, _label_set(log.metadata)) == task]
        looks = (look.earlier_looks + 1 for log in own for look in log.interim_analyses)
        return cls(logs, related, max(looks, default=0))

    def labels(self) -> dict[TextKey, Value]:
        """Every label that a person has given, by text. A later one corrects an earlier one."""
        looks = [(look, log) for log in self.related for look in log.interim_analyses]
        labels: dict[TextKey, Value] = {}
        for look, log in sorted(looks, key=lambda pair: pair[0].timestamp):
            axis = log.metadata.open_primary_axis()
            labels |= {row_key(log.drawn[x]): y for x, y in look.labels.items() if axis.holds(y)}
        return labels

    def being_labelled(self, folders: Sequence[Path]) -> set[TextKey]:
        """The texts in sheets whose files still exist. Older logs' are looked for in `folders`."""
        by_file: dict[Path, tuple[SettlementLog, Sheet]] = {}
        sheets = [(log, sheet) for log in self.logs for sheet in log.sheets]
        for log, sheet in sorted(sheets, key=lambda pair: pair[1].timestamp):
            places = [folder / sheet.name for folder in (log.path.parent, *folders)]
            for place in [log.path.parent / sheet.path] if sheet.path else places:
                with suppress(OSError, ValueError):
                    if place.stat().st_size:
                        by_file[place.resolve()] = log, sheet
        return {row_key(log.drawn[name]) for log, sheet in by_file.values() for name in sheet.ids}


def path_from(log: Path, sheet: Path) -> str:
    """Relative, so that the folder that holds both may move."""
    try:
        return Path(os.path.relpath(sheet.resolve(), log.parent.resolve())).as_posix()
    except ValueError:  # On another drive.
        return str(sheet.resolve())


def _label_set(setup: ScoredSetup) -> tuple[str | None, set[str]]:
    name = setup.primary_axis
    return name, set(setup.axes[name].labels) if name else set()
