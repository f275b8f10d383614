"""The settlements and rechecks that came after a log."""

from dataclasses import dataclass

from loop.present.follow_ups import FollowUp, follow_ups, latest
from loop.present.versus import VersusResult, versus_result
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.reader import RunLog, read_as
from site_builder.pages.context import SiteContext
from site_builder.paths import page_path


@dataclass(frozen=True)
class LaterResult:
    title: str
    status: str
    headline: str
    page: str | None
    """`None` where its log is not part of the site."""


def later_results(log: RunLog | ComparisonLog, site: SiteContext) -> list[LaterResult]:
    """Also those that lie beside the log unpublished, or its page would give a stale verdict."""
    found = follow_ups(log, site.later_logs(log.path.parent))
    newest = filter(None, (latest(found, kind) for kind in ("settlement", "recheck")))
    return [_result(follow_up, site.name_of(follow_up.log)) for follow_up in newest]


def later_facts(results: list[LaterResult]) -> dict[str, str]:
    return {result.title: result.status.replace("_", " ") for result in results}


def recheck_status(result: VersusResult) -> str | None:
    """`None` for any other comparison."""
    return {True: "held", False: "did_not_hold", None: None}[result.held]


def _result(follow_up: FollowUp, name: str | None) -> LaterResult:
    title = "Settled later" if follow_up.verdict else "Being settled"
    status: str = follow_up.verdict or "unfinished"
    if follow_up.kind == "recheck":
        title = f"Rechecked on {follow_up.timestamp[:10]}"
        # A recheck can miss a floor with no detectable change in its score.
        status = recheck_status(versus_result(read_as(ComparisonLog, follow_up.log))) or status
    return LaterResult(title, status, follow_up.headline, name and page_path(name))
