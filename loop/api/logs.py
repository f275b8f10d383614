"""`report` and `verify`. They need the log and nothing else."""

import os
from pathlib import Path

from loop.analysis import verification
from loop.analysis.suspects import suspects_csv
from loop.analysis.verification import Verification
from loop.errors import LoopError
from loop.present import report as reports
from loop.present.report import Report
from loop.runlog.reader import read_log


def report(
    log: str | os.PathLike[str], *, suspects: str | os.PathLike[str] | None = None
) -> Report:
    """Whether the prompt got better on the held-out rows, with the evidence.

    `suspects` names a new CSV file for the labels that look wrong.
    """
    result = reports.report(read_log(Path(log)))
    if suspects:
        if not result.splits:
            raise LoopError(f"{log} has no real predictions, so it can name no suspect labels")
        if Path(suspects).exists():
            raise LoopError(f"{suspects} already exists; choose another name")
        Path(suspects).write_bytes(suspects_csv(result.suspects))
    return result


def verify(log: str | os.PathLike[str]) -> Verification:
    """Recomputes a log. The result is true if nothing in it contradicts the rest."""
    return verification.verify(read_log(Path(log)))
