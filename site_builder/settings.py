"""What a build is asked for, and what it answers."""

from dataclasses import dataclass
from pathlib import Path

from loop.results import Result
from site_builder.privacy.levels import Privacy

DEFAULT_SOURCE, DEFAULT_OUT = Path("runs"), Path("public")


@dataclass(frozen=True)
class SiteSettings:
    sources: tuple[Path, ...]
    out: Path
    featured: Path | None
    privacy: Privacy
    title: str | None
    writeup: Path | None
    """A Markdown file for the featured run, or a folder with one for each run."""
    plotly_js: Path | None


@dataclass(frozen=True)
class BuiltSite(Result):
    pages: list[Path]
    """The featured page, the index, then a page for each source."""
    featured: str | None
    """The name of the featured run."""
    removed: list[Path]
    """Files of an earlier build whose sources were not given this time."""
    no_rows: bool
    no_prompts: bool
    published_rows: int
    """Rows whose text a reader can get from the site."""
    unvouched: list[str]
    """For a private site: what is published that the build cannot tell to be harmless."""
    warnings: list[str]
    errors: list[str]
