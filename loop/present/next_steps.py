"""The commands that a result points to, as a user would type them."""

import shlex
from pathlib import Path

from loop.metrics.comparison import Verdict
from loop.runlog.reader import RunLog

FIRST_SHEET_ROWS = 200


def settle_command(log: Path | str) -> str:
    quoted = shlex.quote(str(log))
    return f"loop settle {quoted} --pile UNLABELLED.csv --rows {FIRST_SHEET_ROWS} --out sheet.csv"


def labels_command(log: Path | str, sheet: Path | str = "SHEET") -> str:
    return f"loop settle {shlex.quote(str(log))} --labels {shlex.quote(str(sheet))}"


def settle_sentence(log: Path | str) -> str:
    return f"To settle this with few new labels: {settle_command(log)}"


def next_command(log: RunLog, verdict: Verdict) -> str | None:
    """For a run that finished without a verdict. If no edit won, there is nothing to settle."""
    if log.summary and log.summary.model_changed:
        return f"loop versus TASK --b {shlex.quote(str(log.path))}"
    if verdict != "no_detectable_change" or log.summary is None:
        return None
    if log.best:
        return settle_command(log.path)
    return f"loop run --from {shlex.quote(str(log.path))} --add MORE_ROWS.csv"
