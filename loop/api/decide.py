"""`versus`, `settle`, `label` and `rerun`.

Each takes a run's limits as keywords: `token_budget`, `cost_budget`, `batch`, `concurrency` and
`retries`.
"""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loop.api.exporting import warn_of
from loop.api.runs import unused_log_path
from loop.api.tasks import AnyPath
from loop.decide import contenders
from loop.decide.asking import Spending
from loop.decide.comparing import start_comparison
from loop.decide.labelling import LabelledPile, label_pile
from loop.decide.lineup import Matchup, line_up
from loop.decide.piles import Pile, PileFile
from loop.errors import LoopError
from loop.events import OnEvent, Watch
from loop.models.resolution import ModelSpec, resolve_model
from loop.present.versus import VersusResult, versus_result
from loop.runlog.question_reader import read_comparison
from loop.runlog.reader import read_log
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
    spending = Spending.parse(**limits)
    if not (a or b or model_a or model_b):
        raise LoopError("there is nothing to compare; give --b, --model-b or both")
    matchup = Matchup(
        Path(task),
        {"a": os.fspath(a) if a else None, "b": os.fspath(b) if b else None},
        {"a": model_a or model, "b": model_b or model},
        Path(test) if test else None,
        _checked_margin(margin),
        seed,
    )
    metadata, entrants = line_up(matchup)
    path = Path(out) if out else unused_log_path(f"{metadata.task}-versus")
    start_comparison(path, metadata, entrants, spending, Watch(on_event, cancel))
    return versus_result(read_comparison(path))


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
    spending, watch, run = Spending.parse(**limits), Watch(on_event, cancel), read_log(Path(log))
    contenders.require_classifier(run)
    warn_of(run, watch)
    chosen = resolve_model(model) if model else contenders.run_model(run)
    if run.fingerprint not in (None, chosen.fingerprint):
        watch.warn(f"{chosen.name} is not the classifier that {run.path.name} measured")
    rows = Pile(_pile_file(pile, text, encoding, sheet), run.metadata)
    return label_pile(
        rows, contenders.of_iteration(run, run.best, chosen), Path(out), spending, watch
    )


def _pile_file(
    pile: AnyPath, text: str | Sequence[str] | None, encoding: str | None, sheet: str | None
) -> PileFile:
    return PileFile(Path(pile), [text] if isinstance(text, str) else text or (), encoding, sheet)


def _checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 <= margin < 1:
        raise LoopError(f"the margin is in the objective's units, such as 0.02, and not {margin}")
    return margin or None
