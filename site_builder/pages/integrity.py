"""What the page of any log says, and the build warns of, when the log is not whole."""

from loop.analysis.verification import Verification
from loop.runlog.lines import LogFile

ALTERED = "This log fails loop verify, so it gives no verdict."


def log_warnings(log: LogFile, verification: Verification) -> list[str]:
    warnings = [f"{log.path}, line {log.torn_line}: torn, and left out"] if log.torn_line else []
    if verification.mismatch:
        warnings.append(f"{log.path} fails `loop verify` at {verification.mismatch}")
    return warnings
