"""This module says what shape a log has, in each line and between a run's records.

The reader checks the second before anything is computed from them. `python -m loop.runlog.schema`
prints the first, as a JSON Schema.
"""

import json
from collections.abc import Sized

from pydantic import TypeAdapter

from loop.runlog.comparisons import ComparisonRecord, SettlementRecord
from loop.runlog.records import (
    SPLITS,
    AnyRecord,
    AxisAnswers,
    Iteration,
    Probe,
    RunMetadata,
    RunSummary,
    Split,
    Trial,
)
from loop.runlog.setup import FORMAT_VERSION


def check_shape(record: AnyRecord, metadata: RunMetadata | None, iterations: int) -> None:
    """Raises `ValueError`, naming the field, unless the record can follow that many iterations."""
    if isinstance(record, RunMetadata):
        _check_rows(record)
    elif metadata and isinstance(record, Iteration):
        _check_iteration(record, iterations, metadata)
    elif metadata and isinstance(record, RunSummary):
        _check_summary(record, iterations, metadata)
    elif metadata and isinstance(record, Trial):
        _check_answers("predictions", record.predictions, "A", metadata)
    elif metadata and isinstance(record, Probe):
        _check_probe(record, iterations, metadata)


def _check_rows(metadata: RunMetadata) -> None:
    if metadata.primary_axis:
        metadata.open_objective()
    if metadata.trims and not (metadata.rows and metadata.ancestors):
        raise ValueError("trims: a trim has rows and an ancestor")
    if metadata.rows is None:
        return
    if metadata.trims:
        _check_ids("trims.parts", [x.example for x in metadata.trims.parts if x.example], metadata)
    primary = [name for name, axis in metadata.axes.items() if axis.role == "primary"]
    if len(primary) != 1:
        raise ValueError(f"axes: {len(primary)} have the role primary, and exactly one must")
    for split in SPLITS:
        if not metadata.rows.get(split):
            raise ValueError(f"rows.{split}: no rows")
        for index, row in enumerate(metadata.rows[split]):
            if primary[0] not in row.labels:
                raise ValueError(f"rows.{split}.{index}.labels: no label for {primary[0]}")
    if any(size >= len(metadata.scored_rows["B"]) for size in metadata.rules.b_stages):
        raise ValueError("rules.b_stages: a stage is not smaller than B")


def _check_iteration(step: Iteration, expected: int, metadata: RunMetadata) -> None:
    if step.iteration != expected:
        raise ValueError(f"iteration: {step.iteration} where {expected} should come")
    if step.parent is not None and not 0 <= step.parent < step.iteration:
        raise ValueError(f"parent: {step.parent} is not an earlier iteration")
    if not all(0 <= other < step.iteration for other in step.other_parents):
        raise ValueError("other_parents: one is not an earlier iteration")
    for split in (*_needed_splits(step, metadata), *(step.predictions or ())):
        if split not in step.scores:
            raise ValueError(f"scores.{split}: missing")
    for split, score in step.scores.items():
        if not 0 <= score.macro_f1 <= 1:
            raise ValueError(f"scores.{split}.macro_f1: not between 0 and 1")
    for split, given in step.probabilities.items():
        _check_length(f"probabilities.{split}", given, split, metadata)
    if step.replies:
        _check_length("replies", step.replies, "A", metadata)
    _check_ids("examples", step.examples, metadata)
    if bool(step.cut) != bool(metadata.trims):
        raise ValueError("cut: every iteration of a trim has one, and no other does")
    if step.cut and "B" not in (step.predictions or {}):
        raise ValueError("predictions.B: missing")
    if step.dropped and not (metadata.rules.b_stages and metadata.policy == "best" and expected):
        raise ValueError("dropped: this run's rules drop no such iteration")
    if step.predictions is not None:
        for split in {**step.scores, **step.predictions}:
            _check_answers(f"predictions.{split}", step.predictions.get(split, {}), split, metadata)


def _needed_splits(step: Iteration, metadata: RunMetadata) -> tuple[Split, ...]:
    """Returns the splits that it must be scored on. From format 3, an imported one needs none."""
    if metadata.policy is None and metadata.rows and metadata.format_version >= 3:
        return ()
    if step.dropped:
        return SPLITS[:1]
    return SPLITS[:2] if metadata.held_out == "end" and step.iteration > 0 else SPLITS


def _check_summary(summary: RunSummary, iterations: int, metadata: RunMetadata) -> None:
    if not 0 <= summary.best_iteration < iterations:
        raise ValueError(f"best_iteration: there is no iteration {summary.best_iteration}")
    if summary.held_out:
        _check_answers("held_out.predictions", summary.held_out.predictions, "C", metadata)
        if given := summary.held_out.probabilities:
            _check_length("held_out.probabilities", given, "C", metadata)


def _check_probe(probe: Probe, iterations: int, metadata: RunMetadata) -> None:
    if not 0 <= probe.parent < iterations:
        raise ValueError(f"parent: {probe.parent} is not an earlier iteration")
    _check_ids("ids", probe.ids, metadata)
    optional = {len(probe.probabilities), len(probe.replies)} - {0}
    if {len(probe.predictions), *optional} != {len(probe.ids)}:
        raise ValueError("predictions: there is not one for each id")


def _check_ids(field: str, ids: list[str], metadata: RunMetadata) -> None:
    if ids and (unknown := set(ids) - {row.id for row in (metadata.rows or {}).get("A", ())}):
        raise ValueError(f"{field}: {min(unknown)} is not a row of A")


def _check_answers(field: str, by_axis: AxisAnswers, split: Split, metadata: RunMetadata) -> None:
    if metadata.rows is None:
        raise ValueError("predictions: the run_metadata record has no rows to go with them")
    if metadata.primary_axis not in by_axis:
        raise ValueError(f"{field}.{metadata.primary_axis}: missing")
    for axis, answers in by_axis.items():
        _check_length(f"{field}.{axis}", answers, split, metadata)


def _check_length(field: str, given: Sized, split: Split, metadata: RunMetadata) -> None:
    if len(given) != (rows := len(metadata.scored_rows.get(split, ()))):
        raise ValueError(f"{field}: {len(given)} answers for {rows} rows")


def schema_text() -> str:
    line: TypeAdapter[object] = TypeAdapter(AnyRecord | ComparisonRecord | SettlementRecord)
    schema = line.json_schema()
    # The records default these fields for their writer's sake, but a line must state them.
    for definition in schema["$defs"].values():
        for field in ("format_version", "type"):
            if field in definition["properties"]:
                definition.setdefault("required", []).insert(0, field)
    schema["$defs"]["SplitScore"]["required"].remove("objective")  # Format 1 has none.
    heading = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of a loop-replay log, format {FORMAT_VERSION} or older",
    }
    return json.dumps(heading | schema, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
