"""The list of runs, and which of them share a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from loop.runlog.records import SPLITS
from site_builder.pages.page import SHOWCASE_PAGES, Listing

UNREADABLE = "Unreadable"


@dataclass(frozen=True)
class IndexView:
    featured: Listing | None
    groups: dict[str, list[Listing]]
    """The newest first, and the showcase after the user's own."""
    shared_splits: dict[tuple[str, ...], list[str]] | None
    """Groups of runs by name, and the splits that each has in common. `None` for a lone run."""


def index_page(listings: Sequence[Listing], featured: str | None) -> IndexView:
    newest_first = sorted(listings, key=lambda listing: listing.recency, reverse=True)
    groups = defaultdict(list)
    for listing in sorted(newest_first, key=_place):
        is_apart = not listing.is_users_own and listing.group != UNREADABLE
        groups["The showcase" if is_apart else listing.group].append(listing)
    with_splits = [listing for listing in newest_first if listing.split_hashes]
    return IndexView(
        featured=next((listing for listing in listings if listing.name == featured), None),
        groups=dict(groups),
        shared_splits=shared_splits(with_splits) if len(with_splits) > 1 else None,
    )


def _place(listing: Listing) -> tuple[int, bool]:
    in_showcase = -1 if listing.is_users_own else SHOWCASE_PAGES.index(listing.name)
    return in_showcase, not listing.split_hashes


def unreadable_listing(name: str, has_page: bool) -> Listing:
    """The error is left to the terminal: it names paths, and may quote a row."""
    headline = "Its files could not be read when this site was built."
    if has_page:
        headline += " Its page is from an earlier build."
    return Listing(name, UNREADABLE, "unreadable", headline, has_page=has_page)


def shared_splits(listings: Sequence[Listing]) -> dict[tuple[str, ...], list[str]]:
    groups = defaultdict(list)
    for split in SPLITS:
        hashes = {run.name: digest for run in listings if (digest := run.split_hashes.get(split))}
        # Unversioned logs cut the same hash to different lengths.
        length = max(12, min(map(len, hashes.values()), default=0))
        runs = defaultdict(list)
        for name, digest in hashes.items():
            runs[digest[:length]].append(name)
        for names in runs.values():
            if len(names) > 1:
                groups[tuple(names)].append(str(split))
    return dict(groups)
