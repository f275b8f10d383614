"""What every kind of page hands to the build, and where pages go."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from markupsafe import Markup

INDEX, FEATURED = "index.html", "projects/loop-replay.html"
SHOWCASE = "showcase"
"""The name of the run that comes with a checkout."""

_LISTED_CHARS = 500
_NEVER = datetime.min.replace(tzinfo=UTC)


def page_path(name: str) -> str:
    return f"projects/runs/{name}.html"


def log_path(name: str) -> str:
    return f"projects/runs/{name}.jsonl.gz"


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
    facts: Mapping[str, str] = field(default_factory=dict)
    split_hashes: Mapping[str, str] = field(default_factory=dict)
    has_page: bool = True

    @property
    def path(self) -> str:
        return page_path(self.name)

    @property
    def is_showcase(self) -> bool:
        return self.name == SHOWCASE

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
    recency: tuple[datetime, str]


@dataclass(frozen=True)
class Page:
    listing: Listing
    template: str
    view: Any
    """All that the template may show. On a private site it holds nothing private."""
    scripts: tuple[str, ...] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)
    log_file: bytes | None = None
    """A log in gzip that is too large for the page, and is published beside it."""
    claim: Claim | None = None
    """`None` for a page that is never featured."""
    placeholders: Mapping[str, str] | None = None
    """What a write-up may quote. `None` for a page that takes no write-up."""
    writeup: Markup | None = None
    """The publisher's own."""
    published_rows: int = 0
    needs_review: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
