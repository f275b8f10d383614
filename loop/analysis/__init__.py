"""Private: pure functions of a log, shared by the terminal and the page."""

from loop.analysis.reporting import Report, report
from loop.analysis.verification import Verification, verify
from loop.analysis.writer import LogWriter

__all__ = ["LogWriter", "Report", "Verification", "report", "verify"]
