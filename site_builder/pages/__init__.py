"""A module for each kind of page. A kind reads one source into a `Page`, and has a template."""

from pathlib import Path

from loop.guard.evals.reports.page import is_run_folder
from loop.runlog.lines import log_kind
from site_builder.pages.comparison.settlement import settlement_page
from site_builder.pages.comparison.versus import versus_page
from site_builder.pages.eval import eval_page
from site_builder.pages.page import Page
from site_builder.pages.run.page import run_page
from site_builder.privacy.levels import Privacy

_READERS = {
    "eval": eval_page,
    "run": run_page,
    "comparison": versus_page,
    "settlement": settlement_page,
}


def read_page(name: str, path: Path, privacy: Privacy) -> Page:
    """Raises `LoopError` for a source that cannot be read."""
    kind = "eval" if is_run_folder(path) else log_kind(path) or "run"
    return _READERS[kind](name, path, privacy)
