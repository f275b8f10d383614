"""What a build is asked for, and what it answers."""

from dataclasses import dataclass
from pathlib import Path

from loop.results import Result
from site_builder.privacy.levels import PrivacyPolicy

DEFAULT_SOURCE, DEFAULT_OUT, DEFAULT_CONFIG = Path("runs"), Path("public"), Path("site.toml")


@dataclass(frozen=True)
class SiteSettings:
    sources: tuple[Path, ...]
    out: Path
    featured: Path | None
    privacy: PrivacyPolicy
    title: str | None
    writeup: Path | None
    """A Markdown file for the featured run, or a folder with one for each page."""
    base_url: str | None
    """Where the site will stand. It ends with a slash."""
    css: Path | None
    home: str | None
    """The address that the site's title links to."""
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
    """No page shows rows."""
    no_prompts: bool
    """No page shows prompts."""
    privacy: dict[str, str]
    """By page name: `public`, `no-rows` or `no-prompts`."""
    private_tasks: list[str]
    """The names of the pages whose task does not say that it is public."""
    published_rows: int
    """Rows whose text a reader can get from the site."""
    unvouched: list[str]
    """What needs review: it is on a private page, and the build cannot tell it to be harmless."""
    warnings: list[str]
    errors: list[str]
