"""What must hold between records before anything can be computed from them."""

from loop.runlog.records import SPLITS, AnyRecord, Iteration, RunMetadata, RunSummary


def check_shape(record: AnyRecord, metadata: RunMetadata | None, iterations: int) -> None:
    """Raises `ValueError`, naming the field, unless the record can follow that many iterations."""
    if isinstance(record, RunMetadata):
        if metadata:
            raise ValueError("type: a second run_metadata record; keep one run in a file")
        _check_rows(record)
    elif metadata is None:
        raise ValueError("type: a run log starts with a run_metadata record")
    elif isinstance(record, Iteration):
        _check_iteration(record, iterations)
        _check_predictions(record, metadata)
    elif isinstance(record, RunSummary) and not 0 <= record.best_iteration < iterations:
        raise ValueError(f"best_iteration: there is no iteration {record.best_iteration}")


def _check_rows(metadata: RunMetadata) -> None:
    if metadata.rows is None:
        return
    primary = [name for name, axis in metadata.axes.items() if axis.role == "primary"]
    if len(primary) != 1:
        raise ValueError(f"axes: {len(primary)} have the role primary, and exactly one must")
    for split in SPLITS:
        if not metadata.rows.get(split):
            raise ValueError(f"rows.{split}: no rows")
        for index, row in enumerate(metadata.rows[split]):
            if primary[0] not in row.labels:
                raise ValueError(f"rows.{split}.{index}.labels: no label for {primary[0]}")


def _check_iteration(step: Iteration, expected: int) -> None:
    if step.iteration != expected:
        raise ValueError(f"iteration: {step.iteration} where {expected} should come")
    if step.parent is not None and not 0 <= step.parent < step.iteration:
        raise ValueError(f"parent: {step.parent} is not an earlier iteration")
    for split in SPLITS:
        if split not in step.scores:
            raise ValueError(f"scores.{split}: missing")
        if not 0 <= step.scores[split].macro_f1 <= 1:
            raise ValueError(f"scores.{split}.macro_f1: not between 0 and 1")


def _check_predictions(step: Iteration, metadata: RunMetadata) -> None:
    if step.predictions is None:
        return
    if metadata.rows is None:
        raise ValueError("predictions: the run_metadata record has no rows to go with them")
    for split, rows in metadata.rows.items():
        by_axis = step.predictions.get(split, {})
        if metadata.primary_axis not in by_axis:
            raise ValueError(f"predictions.{split}.{metadata.primary_axis}: missing")
        for axis, answers in by_axis.items():
            if len(answers) != len(rows):
                raise ValueError(
                    f"predictions.{split}.{axis}: {len(answers)} answers for {len(rows)} rows"
                )
