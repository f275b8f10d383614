"""The question that a run or a comparison left open, and the logs that have taken it up."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from loop.errors import LoopError
from loop.inference import logged
from loop.inference.predictor import Predictor
from loop.metrics.counts import Value
from loop.metrics.influence import key_of
from loop.metrics.measures import MEASURES
from loop.models.resolution import ModelSpec
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.comparisons import VariantId
from loop.runlog.reader import RunLog, log_kind, read_as
from loop.runlog.records import Row
from loop.runlog.setup import ObjectiveSettings

_MOST_USUAL_LABELS = 1000


@dataclass(frozen=True)
class OpenComparison:
    log: RunLog | ComparisonLog

    @property
    def id(self) -> str:
        metadata = self.log.metadata
        return metadata.run_id or f"{metadata.timestamp} {metadata.task}"

    @property
    def margin(self) -> float | None:
        return self.log.metadata.margin if isinstance(self.log, ComparisonLog) else None

    def predictors(self, model: ModelSpec | None) -> dict[VariantId, Predictor]:
        log = self.log
        if log.summary is None:
            raise LoopError(f"{log.path} is unfinished; `loop resume` continues it")
        if isinstance(log, ComparisonLog):
            return logged.of_comparison(log.metadata, model)
        if log.best == 0:
            raise LoopError(
                f"no edit in {log.path} beat the start prompt: nothing is left to settle"
            )
        return logged.baseline_and_winner(log, model)

    def objective(self, given: str | None) -> ObjectiveSettings:
        """`NAME`, or `NAME:LABEL`. What is left out is as in the log."""
        own = self.log.metadata.objective
        if given is None:
            return own.model_copy(update={"floors": {}})
        name, _, label = given.partition(":")
        measure = MEASURES.get(name)
        settings = ObjectiveSettings(
            name=name,
            label=label or (own.label if measure and measure.takes_label else None),
            beta=own.beta if measure and measure.takes_beta else None,
        )
        try:
            settings.on(self.log.metadata.open_primary_axis())
        except ValueError as error:
            as_one = f", as in {name}:LABEL" * bool(measure and measure.takes_label and not label)
            raise LoopError(f"{error}{as_one}") from None
        return settings

    def tuned_rows(self) -> list[Row]:
        by_split = self.log.metadata.rows if isinstance(self.log, RunLog) else None
        return [*by_split["A"], *by_split["B"]] if by_split else []

    def usual_labels(self) -> list[tuple[Value, int]]:
        """The true labels in the log, the most common first."""
        log = self.log
        rows = log.metadata.rows if isinstance(log, ComparisonLog) else self.tuned_rows()
        truth = [row.labels[log.metadata.primary_axis or ""] for row in rows]
        values, sizes = {key_of(value): value for value in truth}, Counter(map(key_of, truth))
        return [(values[key], size) for key, size in sizes.most_common(_MOST_USUAL_LABELS)]

    def next_path(self) -> Path:
        log = self.log.path
        names = (f"{log.stem}.settle{f'-{n}' * (n > 1)}.jsonl" for n in count(1))
        return next(path for path in map(log.with_name, names) if not path.exists())


def settlements_beside(log: Path, question_id: str) -> list[SettlementLog]:
    """The oldest first. They are found by what they settle, so a log may be renamed."""
    paths = sorted({*log.parent.glob("*.settle*.jsonl"), *log.parent.glob(glob.escape(log.name))})
    found = [read_as(SettlementLog, path) for path in paths if log_kind(path) == "settlement"]
    own = [each for each in found if each.metadata.settles_id == question_id]
    return sorted(own, key=lambda each: each.metadata.timestamp)


def looks_so_far(settlements: Sequence[SettlementLog]) -> int:
    """Another pile, objective or judge does not start the count again."""
    return max((look.earlier_looks + 1 for log in settlements for look in log.looks), default=0)
