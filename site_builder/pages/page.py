"""What every kind of page hands to the build."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from markupsafe import Markup

from site_builder.paths import page_path
from site_builder.privacy.levels import Privacy
from site_builder.sharing.share import Share

SHOWCASE = "showcase"
"""The name of the run that comes with a checkout."""
SHOWCASE_PAGES = (SHOWCASE, f"{SHOWCASE}.calibrated", f"{SHOWCASE}.versus")
"""With the logs that come beside it, in the order in which to read them."""

_LISTED_CHARS = 500
_NEVER = datetime.min.replace(tzinfo=UTC)


def shortened(text: str) -> str:
    """For a list of up to a thousand texts, which should stay within a few megabytes."""
    if len(text) <= _LISTED_CHARS:
        return text
    return f"{text[:_LISTED_CHARS]}… ({len(text):,} characters in all)"


@dataclass(frozen=True)
class Listing:
    """A page, as the index and the other pages name it."""

    name: str
    group: str
    """The index's heading for it."""
    status: str
    """A verdict, or why there is none."""
    headline: str
    task: str | None = None
    timestamp: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    split_hashes: dict[str, str] = field(default_factory=dict)
    has_page: bool = True
    about: str | None = None
    """The first paragraph of its write-up."""

    @property
    def path(self) -> str:
        return page_path(self.name)

    @property
    def is_showcase(self) -> bool:
        return self.name == SHOWCASE

    @property
    def is_users_own(self) -> bool:
        return self.name not in SHOWCASE_PAGES

    @property
    def started(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.timestamp or "")
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    @property
    def recency(self) -> tuple[datetime, str]:
        return self.started or _NEVER, self.name


class Claim(NamedTuple):
    """A page's case for being featured. The greatest wins."""

    is_real: bool
    is_run: bool
    is_finished: bool
    is_users_own: bool
    is_showcase: bool
    recency: tuple[datetime, str]


@dataclass(frozen=True)
class PageSummary:
    """What the build needs to know of a page, also of one that it does not make again."""

    listing: Listing
    privacy: Privacy
    is_public: bool
    """Whether its task says so."""
    claim: Claim | None = None
    """`None` for a page that is never featured."""
    published_rows: int = 0
    needs_review: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    summary: PageSummary
    template: str
    view: Any
    """All that the template may show. For a private task it holds nothing private."""
    share: Share
    scripts: tuple[str, ...] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)
    log_file: bytes | None = None
    """A log in gzip that is too large for the page, and is published beside it."""
    placeholders: Mapping[str, str] = field(default_factory=dict)
    """What a write-up may quote."""
    writeup: Markup | None = None
    """The publisher's own."""
