"""`settle` decides an open verdict from a few new labels, in two steps.

It first draws a sheet of rows for a person to label, and later reads that sheet back.
"""

import threading
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import Margin, checked_margin, checked_rows
from loop.comparisons.sampling import SheetRequest, draw_sheet
from loop.comparisons.settle_result import SettleResult, settle_result
from loop.comparisons.sheets import (
    OpenComparison,
    SettlementHistory,
    objective_named,
    read_labels,
    settlement_of,
)
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.limits import CallLimits
from loop.inference.sources import read_any_iteration
from loop.models.resolution import ModelSpec, OwnModel, resolve_model
from loop.options import (
    AnyPath,
    AnyTable,
    Argument,
    Encoding,
    Option,
    SheetName,
    TextColumns,
    takes,
)
from loop.reports.kinds import require_intact
from loop.reports.names import FIRST_SHEET_ROWS
from loop.runlog.comparisons import SettlementMetadata
from loop.runlog.reader import SettlementLog, read_as
from loop.tables.frames import accepts_frames
from loop.tables.reading import read_table
from loop.tables.table import Table
from loop.tables.writing import require_new
from loop.task.pool import ID_COLUMN, UnlabelledPool, _pool_file


@accepts_frames("pile", "labels")
@takes(CallLimits)
def settle(
    log: Annotated[AnyPath, Argument("The log of a run or a comparison, or LOG:N.", "LOG")],
    *,
    pile: Annotated[
        AnyTable | None, Option("A table of unlabelled rows to sample from.", "FILE")
    ] = None,
    rows: Annotated[int, Option("How many rows to sample.", "N")] = FIRST_SHEET_ROWS,
    out: Annotated[
        AnyPath | None, Option("The .csv or .xlsx to write, for a person to label.", "SHEET")
    ] = None,
    labels: Annotated[
        AnyTable | None, Option("That sheet, once it has its labels.", "SHEET")
    ] = None,
    objective: Annotated[
        str | None, Option("The metric, as NAME or NAME:LABEL. Default: the log's.", "NAME")
    ] = None,
    margin: Margin = None,
    judge: Annotated[
        ModelSpec | None, Option("A model that also labels every row, to save labels.", "M")
    ] = None,
    model: OwnModel = None,
    text: TextColumns = None,
    encoding: Encoding = None,
    sheet: SheetName = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> SettleResult:
    """Settle an unclear result by labelling a few well-chosen new rows.

    It takes two steps. With `pile`, it writes `rows` rows to the sheet `out`. With `labels`, it
    reads that sheet back. Both are kept in a log beside `log`, which is not changed.
    """
    spending, callbacks = CallLimits.parse(**limits), Callbacks(on_event, cancel)
    source, iteration = read_any_iteration(log)
    history = SettlementHistory.beside(require_intact(source))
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
    comparison = OpenComparison(source, iteration)
    request = SheetRequest(
        comparison,
        comparison.predictors(model),
        resolve_model(judge) if judge else None,
        objective_named(objective, source.metadata),
        comparison.log.margin if margin is None else checked_margin(margin),
        UnlabelledPool(_pool_file(pile, text, encoding, sheet), source.metadata),
        checked_rows(rows),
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
    """Refuses a new objective, margin or judge, since that would be another, uncounted look."""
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
