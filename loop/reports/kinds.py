"""`report` and `verify`. They need the log and nothing else."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from loop.comparisons.decision import Decision
from loop.comparisons.settle_result import Settlement, settle_result
from loop.comparisons.versus_result import verify_comparison, versus_result
from loop.errors import LoopError
from loop.options import AnyPath, LogPath, Option
from loop.outputs import write_file
from loop.reports import summary, verification
from loop.reports.follow_ups import follow_up_notes, follow_ups
from loop.reports.labels import suspects_csv
from loop.reports.summary import Report
from loop.reports.terminal import verification_lines
from loop.reports.verification import Verification
from loop.runlog.reader import (
    AnyLog,
    ComparisonLog,
    Log,
    RunLog,
    SettlementLog,
    read_any_log,
    read_log,
)

L = TypeVar("L", bound=AnyLog)


class _Kind(NamedTuple):
    verify: Callable[[Any], Verification]
    report: Callable[[Any], Report | Decision]


_KINDS: dict[type[Log], _Kind] = {
    RunLog: _Kind(verification.verify, lambda log: summary.report(log, follow_ups=follow_ups(log))),
    ComparisonLog: _Kind(
        verify_comparison, lambda log: versus_result(log, follow_up_notes(follow_ups(log)))
    ),
    SettlementLog: _Kind(lambda log: Settlement(log).verify(), settle_result),
}


def report(
    log: LogPath,
    *,
    suspects: Annotated[
        AnyPath | None, Option("Write the suspect labels to this new file.", "CSV")
    ] = None,
) -> Report | Decision:
    """Say whether the prompt got better on held-out rows, and how sure that is.

    For the log of a comparison or a settlement, the result is that of `versus` or `settle`.
    """
    opened = read_log(Path(log)) if suspects else read_any_log(Path(log))
    result = _KINDS[type(opened)].report(opened)
    if suspects and isinstance(result, Report):
        if not result.splits:
            raise LoopError(f"{log} has no real predictions, so it can name no suspect labels")
        write_file(Path(suspects), suspects_csv(result.suspects))
    return result


def verify(log: LogPath) -> Verification:
    """Recompute a log from its own rows and answers. It needs no model and no other file.

    The result is true if nothing in the log contradicts the rest.
    """
    return verify_any(read_any_log(Path(log)))


def verification_text(log: str | os.PathLike[str], found: Verification) -> str:
    return "\n".join(verification_lines(read_any_log(Path(log)), found))


def verify_any(log: AnyLog) -> Verification:
    return _KINDS[type(log)].verify(log)


def intact_log(path: Path) -> RunLog:
    """A log that work may be built on."""
    if not path.is_file():
        raise LoopError(f"there is no log at {path}")
    return require_intact(read_log(path))


def require_intact(log: L) -> L:
    if mismatch := verify_any(log).mismatch:
        raise LoopError(f"{log.path} was changed, so it cannot be continued: {mismatch}")
    return log
