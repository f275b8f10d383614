"""`versus`, `settle`, `label` and `rerun`.

Each takes a run's limits as keywords: `token_budget`, `cost_budget`, `batch`, `concurrency` and
`retries`.
"""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loop.api.exporting import winner_to_ship
from loop.api.logs import verify_any
from loop.api.runs import require_intact, unused_log_path
from loop.api.tasks import AnyPath
from loop.decide.label import LabelledPile, label_pile
from loop.decide.pool import PoolFile, UnlabelledPool
from loop.decide.rerun import DEFAULT_ROWS, RerunResult, rerun_log
from loop.decide.settle.history import SettlementHistory
from loop.decide.settle.interim_analysis import read_labels, settlement_of
from loop.decide.settle.open_comparison import OpenComparison, objective_named
from loop.decide.settle.sampling import SheetRequest, draw_sheet
from loop.decide.settle.sheets import ID_COLUMN
from loop.decide.versus.compare import start_comparison
from loop.decide.versus.variants import VersusRequest, plan_comparison
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.limits import CallLimits
from loop.models.resolution import ModelSpec, resolve_model
from loop.present.next_steps import FIRST_SHEET_ROWS
from loop.present.settlement import SettleResult, settle_result
from loop.present.versus import VersusResult, versus_result
from loop.present.wording import altered_sentence
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.comparisons import SettlementMetadata
from loop.runlog.reader import read_any_log, read_as, read_log
from loop.tables import Table, read_table
from loop.tables.writing import require_new
from loop.task.spec import DEFAULT_TASK


def versus(
    task: AnyPath = DEFAULT_TASK,
    a: AnyPath | None = None,
    b: AnyPath | None = None,
    *,
    model: ModelSpec | None = None,
    model_a: ModelSpec | None = None,
    model_b: ModelSpec | None = None,
    test: AnyPath | None = None,
    margin: float | None = None,
    seed: int | None = None,
    out: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> VersusResult:
    """Whether b is better than a, on the task's held-out rows or those of `test`.

    Each is a prompt file, a log (its winner) or `LOG:N`. By default a is the task's prompt, b is
    a, and a log's prompt runs on the log's model.
    """
    spending = CallLimits.parse(**limits)
    if not (a or b or model_a or model_b):
        raise LoopError("there is nothing to compare; give --b, --model-b or both")
    request = VersusRequest(
        Path(task),
        {"a": os.fspath(a) if a else None, "b": os.fspath(b) if b else None},
        {"a": model_a or model, "b": model_b or model},
        Path(test) if test else None,
        checked_margin(margin),
        seed,
    )
    metadata, predictors = plan_comparison(request)
    path = Path(out) if out else unused_log_path(f"{metadata.task}-versus")
    start_comparison(path, metadata, predictors, spending, Callbacks(on_event, cancel))
    return versus_result(read_as(ComparisonLog, path))


def settle(
    log: AnyPath,
    *,
    pile: AnyPath | None = None,
    rows: int = FIRST_SHEET_ROWS,
    out: AnyPath | None = None,
    labels: AnyPath | None = None,
    objective: str | None = None,
    margin: float | None = None,
    judge: ModelSpec | None = None,
    model: ModelSpec | None = None,
    text: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> SettleResult:
    """Settles the verdict of a run or a comparison, in two steps.

    With `pile`, it writes `rows` rows to the sheet `out`, for a person to label. With `labels`,
    it reads that sheet back. Both are kept in a log beside `log`, which is not changed.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    source = require_intact(read_any_log(Path(log)))
    history = SettlementHistory.beside(source)
    if labels and not (pile or out):
        table = _sheet_table(source.path, history, Path(labels), (encoding, sheet), callbacks)
        settlement = settlement_of(history, table)
        _require_as_drawn(settlement.metadata, objective, margin, judge)
        read_labels(settlement, history, table, callbacks)
        return settle_result(read_as(SettlementLog, settlement.path))
    if labels or not (pile and out):
        raise LoopError("give --pile FILE and --out SHEET to draw rows, and later --labels SHEET")
    if isinstance(source, SettlementLog):
        raise LoopError(f"{log} is a settlement; draw more rows from the log that it settles")
    require_new(Path(out))
    comparison = OpenComparison(source)
    request = SheetRequest(
        comparison,
        comparison.predictors(model),
        resolve_model(judge) if judge else None,
        objective_named(objective, source.metadata),
        comparison.margin if margin is None else checked_margin(margin),
        UnlabelledPool(_pool_file(pile, text, encoding, sheet), source.metadata),
        _checked_rows(rows),
        Path(out),
    )
    settlement = draw_sheet(request, history, spending, callbacks)
    return settle_result(settlement, Path(out) if settlement.sheets[-1].ids else None)


def _sheet_table(
    log: Path,
    history: SettlementHistory,
    path: Path,
    reading: tuple[str | None, str | None],
    callbacks: Callbacks,
) -> Table:
    if not history.logs:
        raise LoopError(
            f"no sheet was drawn for {log}: there is no {log.stem}.settle.jsonl beside it. "
            "Start with --pile FILE --out SHEET"
        )
    table = read_table(path, [ID_COLUMN, *history.logs[-1].metadata.sheet_columns], *reading)
    for notice in table.notices:
        callbacks.notice(notice)
    return table


def _require_as_drawn(
    drawn: SettlementMetadata, objective: str | None, margin: float | None, judge: ModelSpec | None
) -> None:
    """To choose any of them after the labels are in would be another, uncounted look."""
    is_same = {
        "objective": objective_named(objective, drawn) == drawn.objective,
        "margin": margin is None or checked_margin(margin) == drawn.margin,
        "judge": not judge or bool(drawn.judge and drawn.judge.model == resolve_model(judge).name),
    }
    if changed := [name for name, same in is_same.items() if not same]:
        raise LoopError(
            f"this sheet was drawn with another {changed[0]}: the objective, margin and judge are "
            f"fixed with --pile, before any label. Leave out --{changed[0]}"
        )


def label(
    pile: AnyPath,
    log: AnyPath,
    out: AnyPath,
    *,
    model: ModelSpec | None = None,
    text: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> LabelledPile:
    """Writes the pile to `out` with a column for each axis, filled in by the log's winner.

    If it is cut short, call it again: no reply is paid for twice.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    run = read_log(Path(log))
    predictor = winner_to_ship(run, model, callbacks)
    rows = UnlabelledPool(_pool_file(pile, text, encoding, sheet), run.metadata)
    return label_pile(rows, predictor, Path(out), spending, callbacks)


def rerun(
    log: AnyPath,
    *,
    rows: int = DEFAULT_ROWS,
    model: ModelSpec | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> RerunResult:
    """Asks again about some of a log's rows, under both prompts of its verdict, past the cache.

    The result's `ok` is false if more answers differ than the model's own sampling explains.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    opened = read_any_log(Path(log))
    if mismatch := verify_any(opened).mismatch:
        callbacks.warn(altered_sentence(opened, mismatch))
    return rerun_log(opened, _checked_rows(rows), model, spending, callbacks)


def _checked_rows(rows: int) -> int:
    if rows < 1:
        raise LoopError(f"--rows is at least 1, and not {rows}")
    return rows


def _pool_file(
    pile: AnyPath, text: str | Sequence[str] | None, encoding: str | None, sheet: str | None
) -> PoolFile:
    return PoolFile(Path(pile), [text] if isinstance(text, str) else text or (), encoding, sheet)


def checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 <= margin < 1:
        raise LoopError(f"the margin is in the objective's units, such as 0.02, and not {margin}")
    return margin or None
