"""Builds a site from logs and eval runs. One bad source costs only its own page.

The published folder is also the cache: a page whose log and settings have not changed is kept. The
record of those pages holds only digests and what the pages already show.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from loop.errors import LoopError
from loop.events import Callbacks
from loop.installation import bundled_folder
from loop.runlog.reader import RunLog
from site_builder.options import BuiltSite
from site_builder.pages.kinds import read_page, site_context
from site_builder.pages.page import SHOWCASE, SHOWCASE_PAGES, Page, PageSummary
from site_builder.pages.rendering import Renderer, index_page, unreadable_listing
from site_builder.pages.writeup import with_writeup, writeups_beside, writeups_in
from site_builder.privacy import Privacy
from site_builder.publishing import Publication, SiteChanges, exposure_error, publishing
from site_builder.settings import SiteSettings
from site_builder.sources import (
    FEATURED,
    INDEX,
    comparison_logs,
    find_sources,
    foreign_files,
    page_path,
    paths_of,
)
from site_builder.theme import plotly_bundle, read_theme

RECORD = ".loop-site-pages.json"


@dataclass(frozen=True)
class _KeptPage:
    key: str
    summary: PageSummary
    files: list[str]


_ENTRIES = TypeAdapter(dict[str, _KeptPage])


class EarlierPages:
    """The pages of the last build, which this one reuses where their keys are unchanged."""

    def __init__(self, publication: Publication, keys: Mapping[str, str]) -> None:
        self._publication, self._keys = publication, keys
        try:
            self._entries = _ENTRIES.validate_json(publication.own_file(RECORD) or b"{}")
        except ValidationError:
            self._entries = {}

    def get(self, name: str) -> tuple[PageSummary, dict[str, bytes]] | None:
        """Return a source's summary and files, if this build would make the same ones."""
        entry = self._entries.get(name)
        if entry is None or entry.key != self._keys.get(name):
            return None
        files = {path: own for path in entry.files if (own := self._publication.own_file(path))}
        return (entry.summary, files) if len(files) == len(entry.files) else None

    def record(self, summaries: Mapping[str, PageSummary], files: Mapping[str, bytes]) -> bytes:
        """Serialize the record. It omits pages with warnings, since those may quote a row."""
        entries = {
            name: _KeptPage(self._keys[name], summary, [x for x in paths_of(name) if x in files])
            for name, summary in sorted(summaries.items())
            if name in self._keys and not summary.warnings
        }
        return _ENTRIES.dump_json(entries)


def page_keys(sources: Mapping[str, Path], settings: SiteSettings, look: str) -> dict[str, str]:
    """Return, for each run, a digest of everything that its page depends on.

    `look` is the owner's style sheet and the Plotly bundle. Masked pages have no key, since they
    depend on every source, and the other kinds of page are quick to build.
    """
    policy = settings.privacy
    if Privacy.NO_ROWS in (policy.public_tasks, policy.private_tasks):
        return {}
    runs = {name: path for name, path in sources.items() if RunLog.is_in(path)}
    # A run's page shows the later logs that settle or recheck it, and links to their pages.
    later = comparison_logs(sources.values(), {path.parent for path in runs.values()})
    names = {path: name for name, path in sources.items()}
    shared = [
        _program_digest(),
        [policy.public_tasks, policy.private_tasks, SHOWCASE in sources],
        [settings.title, settings.base_url, settings.home, _digest([look.encode()])],
        sorted([_file_digest(path), path.name, names.get(path, "")] for path in later),
    ]
    return {
        name: _digest([json.dumps([shared, path.name, _file_digest(path)]).encode()])
        for name, path in runs.items()
    }


@cache
def _program_digest() -> str:
    """Hash the code and the templates, since a checkout changes under one version number."""
    root = Path(__file__).parent.parent
    code = [path for name in ("loop", "site_builder") for path in (root / name).rglob("*.py")]
    templates = bundled_folder("site_builder", "templates").rglob("*.*")
    versions = [version(name).encode() for name in ("numpy", "jinja2", "pillow", "coloraide")]
    return _digest([*versions, *(path.read_bytes() for path in sorted([*code, *templates]))])


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def build_site(settings: SiteSettings, callbacks: Callbacks) -> BuiltSite:
    """Read the sources, render every page in memory, and then publish them together."""
    with publishing(settings.out, settings.privacy) as publication:
        return _build(settings, publication, callbacks)


def _build(settings: SiteSettings, publication: Publication, callbacks: Callbacks) -> BuiltSite:
    # A log that was emptied is a damaged source, whose last good page must stay.
    skipped = [
        path
        for path in foreign_files(settings.sources)
        if not publication.own_file(page := page_path(path.stem))
        and page not in publication.withdrawn
    ]
    draft = _Draft(_sources(settings, skipped), settings, publication)
    draft.read(callbacks)
    featured = _featured(draft, settings)
    if not draft.summaries or (settings.featured and not featured):
        raise LoopError("\n".join(draft.errors.values()))
    if settings.writeup and not settings.writeup.is_dir():
        if featured is None:
            raise LoopError(
                f"{settings.writeup} is for the featured run, but no run can be featured"
            )
        draft.add_writeup(featured, settings.writeup)
    # A source that went bad stays in the index, and keeps the files of its last good build.
    kept = [p for n in draft.errors if publication.own_file(page_path(n)) for p in paths_of(n)]
    files = draft.finish(featured, kept)
    callbacks.check()
    return _result(draft, featured, publication.commit(files, keep=kept), settings, skipped)


class _Draft:
    """The site in memory, with `summaries` and `errors` keyed by page name."""

    def __init__(
        self, sources: Mapping[str, Path], settings: SiteSettings, publication: Publication
    ) -> None:
        self.sources = sources
        self.summaries: dict[str, PageSummary] = {}
        self.errors: dict[str, str] = {}
        self._files: dict[str, bytes] = {}
        self.writeups = writeups_beside(sources) | writeups_in(settings.writeup, sources)
        self._site = site_context(sources, settings.privacy)
        theme, plotly = read_theme(settings.css), plotly_bundle(settings.plotly_js)
        self._renderer = Renderer(settings, theme, plotly, has_showcase=SHOWCASE in sources)
        self._keys = page_keys(sources, settings, theme.own_css + plotly.blob)
        self._earlier = EarlierPages(publication, self._keys)
        self._pages: dict[str, Page] = {}

    def read(self, callbacks: Callbacks) -> None:
        callbacks.working("reading runs", len(self.sources))
        for name, path in self.sources.items():
            callbacks.check()
            if name not in self.writeups and (earlier := self._earlier.get(name)):
                self.summaries[name], files = earlier
                self._files |= files
            else:
                try:
                    self._pages[name] = read_page(name, path, self._site)
                    self.summaries[name] = self._pages[name].summary
                except LoopError as error:
                    self.errors[name] = str(error)
            callbacks.advance(1)
        for name in self.writeups.keys() - self.errors.keys():
            self.add_writeup(name, self.writeups[name])

    def add_writeup(self, name: str, writeup: Path) -> None:
        page = self._pages.get(name) or read_page(name, self.sources[name], self._site)
        self._pages[name] = with_writeup(page, writeup)
        self.summaries[name] = self._pages[name].summary
        self._keys.pop(name, None)

    def finish(self, featured: str | None, kept: list[str]) -> dict[str, bytes]:
        files, renderer = dict(self._files), self._renderer
        for name, page in self._pages.items():
            rendered, warnings = renderer.files(page)
            files |= rendered
            self.summaries[name] = replace(page.summary, warnings=page.summary.warnings + warnings)
        listings = [summary.listing for summary in self.summaries.values()]
        for name in self.summaries:
            files[page_path(name)] = renderer.with_others(files[page_path(name)], name, listings)
        if featured:
            files[FEATURED] = renderer.as_featured(files[page_path(featured)])
        unreadable = [unreadable_listing(name, page_path(name) in kept) for name in self.errors]
        files[INDEX] = renderer.index(index_page(listings + unreadable, featured))
        return files | {RECORD: self._earlier.record(self.summaries, files)}


def _sources(settings: SiteSettings, skipped: list[Path]) -> dict[str, Path]:
    sources = find_sources([*settings.sources, *filter(None, [settings.featured])], skipped)
    if not sources:
        places = ", ".join(map(str, settings.sources))
        raise LoopError(f"no run log in {places}; `loop run` writes one")
    if settings.featured and settings.featured.is_dir():
        raise LoopError(f"--featured takes a run log, and {settings.featured} is a folder")
    return sources


def _featured(draft: _Draft, settings: SiteSettings) -> str | None:
    claims = {name: page.claim for name, page in draft.summaries.items() if page.claim}
    if not settings.featured:
        return max(claims, key=claims.__getitem__, default=None)
    wanted = settings.featured.resolve()
    name = next(name for name, path in draft.sources.items() if path.resolve() == wanted)
    if name in draft.summaries and name not in claims:
        raise LoopError(f"{settings.featured} fails `loop verify`, so it cannot be featured")
    return name if name in claims else None


def _result(
    draft: _Draft,
    featured: str | None,
    changes: SiteChanges,
    settings: SiteSettings,
    skipped: list[Path],
) -> BuiltSite:
    pages = draft.summaries
    warnings = [warning for page in pages.values() for warning in page.warnings]
    warnings += [f"{path} is not a log of loop-replay, so it was skipped" for path in skipped]
    errors = [exposure_error(settings.out / name) for name in changes.exposed]
    errors += draft.errors.values()
    for name in changes.blocked:
        if name not in changes.exposed:
            # An index of the user's own is to be expected, in a folder that holds their site.
            (warnings if name == INDEX else errors).append(
                f"{settings.out / name} was not made by loop-site or was edited, so it is left "
                "alone; delete it to have it built"
            )
    has_writeup = bool(settings.writeup or draft.writeups.keys() - SHOWCASE_PAGES)
    names = [*([FEATURED] if featured else []), INDEX, *map(page_path, pages)]
    return BuiltSite(
        pages=[settings.out / name for name in names if name not in changes.blocked],
        featured=featured,
        removed=[settings.out / name for name in changes.removed],
        no_rows=all(page.privacy.hides_rows for page in pages.values()),
        no_prompts=all(page.privacy.hides_prompts for page in pages.values()),
        privacy={name: page.privacy.label for name, page in pages.items()},
        private_tasks=[name for name, page in pages.items() if not page.is_public],
        published_rows=sum(page.published_rows for page in pages.values()),
        unvouched=_needs_review(list(pages.values()), has_writeup=has_writeup),
        warnings=warnings,
        errors=errors,
    )


def _needs_review(pages: list[PageSummary], has_writeup: bool) -> list[str]:
    private = [page for page in pages if page.privacy.hides_rows]
    if not private:
        return []
    doubts = ["the names of files, tasks, labels, metrics and models, and your notes on a run"]
    if not all(page.privacy.hides_prompts for page in private):
        doubts.append(
            "prompts, summaries and rationales, which may paraphrase a row or hold a name that "
            "looks like a word; --no-prompts leaves them out"
        )
    if has_writeup:
        doubts.append("your write-up and its images, which are published as you made them")
    return doubts + [doubt for page in private for doubt in page.needs_review]
