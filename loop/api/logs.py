"""`report` and `verify`. They need the log and nothing else."""

import os
from pathlib import Path

from loop.analysis import verification
from loop.analysis.settlement import Settlement
from loop.analysis.suspects import suspects_csv
from loop.analysis.verification import Verification
from loop.analysis.versus import verify_comparison
from loop.errors import LoopError
from loop.outputs import write_file
from loop.present import report as reports
from loop.present.decision import Decision as Decision
from loop.present.follow_ups import follow_up_notes, follow_ups
from loop.present.report import Report
from loop.present.settlement import settle_result
from loop.present.terminal import verification_lines
from loop.present.versus import versus_result
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.reader import AnyLog, read_any_log, read_log


def report(
    log: str | os.PathLike[str], *, suspects: str | os.PathLike[str] | None = None
) -> Report | Decision:
    """Whether the prompt got better on the held-out rows, with the evidence.

    `suspects` names a new CSV file for the labels that look wrong. For the log of a comparison or a
    settlement, the result is that of `versus` or `settle`.
    """
    opened = read_log(Path(log)) if suspects else read_any_log(Path(log))
    if isinstance(opened, ComparisonLog):
        return versus_result(opened, follow_up_notes(follow_ups(opened)))
    if isinstance(opened, SettlementLog):
        return settle_result(opened)
    result = reports.report(opened, follow_ups=follow_ups(opened))
    if suspects:
        if not result.splits:
            raise LoopError(f"{log} has no real predictions, so it can name no suspect labels")
        write_file(Path(suspects), suspects_csv(result.suspects))
    return result


def verify(log: str | os.PathLike[str]) -> Verification:
    """Recomputes a log. The result is true if nothing in it contradicts the rest."""
    return verify_any(read_any_log(Path(log)))


def verification_text(log: str | os.PathLike[str], found: Verification) -> str:
    return "\n".join(verification_lines(read_any_log(Path(log)), found))


def verify_any(log: AnyLog) -> Verification:
    if isinstance(log, ComparisonLog):
        return verify_comparison(log)
    if isinstance(log, SettlementLog):
        return Settlement(log).verify()
    return verification.verify(log)
