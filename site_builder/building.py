"""Logs and eval runs in, a site out. One bad source costs only its own page."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks
from site_builder.charts.plotly_bundle import plotly_bundle
from site_builder.pages import read_page
from site_builder.pages.index import index_page, unreadable_listing
from site_builder.pages.page import FEATURED, INDEX, Listing, Page, log_path, page_path
from site_builder.pages.rendering import Renderer
from site_builder.pages.writeup import with_writeup, writeup_files
from site_builder.privacy.review import general_review
from site_builder.publishing import Changes, Publication
from site_builder.settings import BuiltSite, SiteSettings
from site_builder.sources import find_sources


@dataclass(frozen=True)
class _Reading:
    """By page name."""

    pages: dict[str, Page]
    errors: dict[str, str]


def build_site(settings: SiteSettings, callbacks: Callbacks) -> BuiltSite:
    sources = _sources(settings)
    plotly = plotly_bundle(settings.plotly_js)
    reading = _read(sources, settings, callbacks)
    with Publication(settings.out, settings.privacy) as publication:
        featured = _featured(sources, reading, settings)
        if not reading.pages or (settings.featured and not featured):
            problems = [*reading.errors.values(), *_exposures(publication.exposed(), settings)]
            raise LoopError("\n".join([*problems, f"{settings.out} is left as it was"]))
        pages = dict(reading.pages)
        for name, path in writeup_files(settings.writeup, pages, featured).items():
            pages[name] = with_writeup(pages[name], path)
        listings = [page.listing for page in pages.values()]
        renderer = Renderer(settings, listings, plotly)
        for name, page in pages.items():
            callbacks.check()
            publication.add(page_path(name), renderer.render(page, page_path(name)))
            if page.log_file:
                publication.add(log_path(name), page.log_file)
        if featured:
            publication.add(FEATURED, renderer.render(pages[featured], FEATURED))
        unreadable, last_pages = _unreadable(reading, publication)
        publication.add(INDEX, renderer.render(index_page(listings + unreadable, featured), INDEX))
        callbacks.check()
        changes = publication.commit(keep=last_pages)
    return _result(replace(reading, pages=pages), featured, changes, settings)


def _sources(settings: SiteSettings) -> dict[str, Path]:
    sources = find_sources([*settings.sources, *filter(None, [settings.featured])])
    if not sources:
        places = ", ".join(map(str, settings.sources))
        raise LoopError(f"no run log in {places}; `loop run` writes one")
    if settings.featured and settings.featured.is_dir():
        raise LoopError(f"--featured takes a run log, and {settings.featured} is a folder")
    return sources


def _read(sources: Mapping[str, Path], settings: SiteSettings, callbacks: Callbacks) -> _Reading:
    reading = _Reading({}, {})
    callbacks.working("reading runs", len(sources))
    for name, path in sources.items():
        callbacks.check()
        try:
            reading.pages[name] = read_page(name, path, settings.privacy)
        except LoopError as error:
            reading.errors[name] = str(error)
        callbacks.advance(1)
    return reading


def _featured(sources: Mapping[str, Path], reading: _Reading, settings: SiteSettings) -> str | None:
    claims = {name: claim for name, page in reading.pages.items() if (claim := page.claim)}
    if not settings.featured:
        return max(claims, key=claims.__getitem__, default=None)
    name = next(n for n, path in sources.items() if path.resolve() == settings.featured.resolve())
    if name in reading.pages and name not in claims:
        raise LoopError(f"{settings.featured} fails `loop verify`, so it cannot be featured")
    return name if name in claims else None


def _unreadable(reading: _Reading, publication: Publication) -> tuple[list[Listing], list[str]]:
    """A source that went bad stays in the index, and keeps the files of its last good build."""
    files = [path(name) for name in reading.errors for path in (page_path, log_path)]
    kept = list(filter(publication.can_keep, files))
    return [unreadable_listing(name, page_path(name) in kept) for name in reading.errors], kept


def _exposures(names: list[str], settings: SiteSettings) -> list[str]:
    return [
        f"{settings.out / name} is from an earlier build and may show private data; "
        "delete it before you publish"
        for name in names
    ]


def _result(
    reading: _Reading, featured: str | None, changes: Changes, settings: SiteSettings
) -> BuiltSite:
    pages = reading.pages.values()
    warnings = [warning for page in pages for warning in page.warnings]
    errors = [*reading.errors.values(), *_exposures(changes.exposed, settings)]
    for name in changes.blocked:
        if name not in changes.exposed:
            # An index of the user's own is to be expected, in a folder that holds their site.
            (warnings if name == INDEX else errors).append(
                f"{settings.out / name} is not as loop-site made it, so it is left alone; "
                "delete it to have it built"
            )
    names = [*([FEATURED] if featured else []), INDEX, *map(page_path, reading.pages)]
    needs_review = general_review(settings.privacy, settings.writeup is not None)
    return BuiltSite(
        pages=[settings.out / name for name in names if name not in changes.blocked],
        featured=featured,
        removed=[settings.out / name for name in changes.removed],
        no_rows=settings.privacy.hides_rows,
        no_prompts=settings.privacy.hides_prompts,
        published_rows=sum(page.published_rows for page in pages),
        unvouched=needs_review + [doubt for page in pages for doubt in page.needs_review],
        warnings=warnings,
        errors=errors,
    )
