"""What the page of any log says, and the build warns of, when the log is not whole."""

from collections.abc import Mapping

from loop.analysis.verification import Verification
from loop.present import headlines
from loop.present.numbers import NOT_MEASURED
from loop.runlog.lines import LogFile
from site_builder.pages.page import Listing

# A page has no use for the marks that set a command apart in a terminal.
ALTERED = headlines.ALTERED.replace("`", "")


def quotable(listing: Listing, measured: Mapping[str, str | None]) -> dict[str, str]:
    """What a write-up may quote as `{{ name }}`: no more than the page itself claims."""
    known = {"headline": listing.headline, "verdict": listing.status.replace("_", " ")}
    if listing.status == "fails_verify":
        return known | dict.fromkeys(measured, "not verified")
    return known | {name: value or NOT_MEASURED for name, value in measured.items()}


def log_warnings(log: LogFile, verification: Verification) -> list[str]:
    warnings = [f"{log.path}, line {log.torn_line}: torn, and left out"] if log.torn_line else []
    if verification.mismatch:
        warnings.append(f"{log.path} fails `loop verify` at {verification.mismatch}")
    return warnings
