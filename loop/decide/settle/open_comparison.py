"""The verdict that a run or a comparison left open, and the logs that have taken it up."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from loop.analysis.follow_ups import log_id
from loop.decide.exposure.held_out import exposure_of_comparison, exposure_of_iteration
from loop.decide.exposure.seen_rows import Exposure
from loop.errors import LoopError
from loop.inference import logged
from loop.inference.predictor import Predictor
from loop.metrics.counts import Value
from loop.metrics.influence import key_of
from loop.metrics.measures import MEASURES
from loop.models.resolution import ModelSpec
from loop.outputs import unused_path
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import VariantId
from loop.runlog.reader import RunLog
from loop.runlog.setup import ObjectiveSettings, ScoredSetup

_MOST_USUAL_LABELS = 1000


@dataclass(frozen=True)
class OpenComparison:
    log: RunLog | ComparisonLog

    @property
    def id(self) -> str:
        return log_id(self.log)

    @property
    def margin(self) -> float | None:
        return self.log.metadata.margin if isinstance(self.log, ComparisonLog) else None

    def predictors(self, model: ModelSpec | None) -> dict[VariantId, Predictor]:
        log = self.log
        if log.summary is None:
            raise LoopError(f"{log.path} is unfinished; `loop resume` continues it")
        if isinstance(log, ComparisonLog) and log.metadata.recheck:
            raise LoopError(
                f"{log.path} is a recheck, whose earlier answers cannot be given again. To "
                "compare two prompts or models as they are today, start with `loop versus`"
            )
        if isinstance(log, ComparisonLog):
            return logged.of_comparison(log.metadata, model)
        if log.best == 0:
            raise LoopError(
                f"no edit in {log.path} beat the start prompt: nothing is left to settle"
            )
        return logged.baseline_and_winner(log, model)

    def exposure(self) -> Exposure:
        if isinstance(self.log, ComparisonLog):
            return exposure_of_comparison(self.log)
        return exposure_of_iteration(self.log, self.log.best)

    def usual_labels(self) -> list[tuple[Value, int]]:
        """The true labels in the log, the most common first."""
        log, rows = self.log, self.log.metadata.rows or []
        if isinstance(rows, dict):
            rows = [*rows["A"], *rows["B"]]
        truth = [row.labels[log.metadata.primary_axis or ""] for row in rows]
        values, sizes = {key_of(value): value for value in truth}, Counter(map(key_of, truth))
        return [(values[key], size) for key, size in sizes.most_common(_MOST_USUAL_LABELS)]

    def next_path(self) -> Path:
        log = self.log.path
        return unused_path(log.with_name(f"{log.stem}.settle.jsonl"))


def objective_named(given: str | None, setup: ScoredSetup) -> ObjectiveSettings:
    """`NAME`, or `NAME:LABEL`. What is left out is as in the log."""
    own = setup.objective
    if given is None:
        return own.model_copy(update={"floors": {}})
    name, _, label = given.partition(":")
    measure = MEASURES.get(name)
    takes_label = bool(measure and measure.takes_label)
    settings = ObjectiveSettings(
        name=name,
        label=label or (own.label if takes_label else None),
        beta=own.beta if measure and measure.takes_beta else None,
    )
    try:
        settings.on(setup.open_primary_axis())
    except ValueError as error:
        hint = f", as in {name}:LABEL" if takes_label and not label else ""
        raise LoopError(f"{error}{hint}") from None
    return settings
