"""A module for each kind of page. A kind reads one source into a `Page`, and has a template."""

from pathlib import Path

from loop.evals.reports.page import is_run_folder
from site_builder.pages.eval import eval_page
from site_builder.pages.page import Page
from site_builder.pages.run.page import run_page
from site_builder.privacy.levels import Privacy

# Each kind's test of a source, and its reader. A source that none claims is a run's log.
_KINDS = [(is_run_folder, eval_page)]


def read_page(name: str, path: Path, privacy: Privacy) -> Page:
    """Raises `LoopError` for a source that cannot be read."""
    read = next((reader for claims, reader in _KINDS if claims(path)), run_page)
    return read(name, path, privacy)
