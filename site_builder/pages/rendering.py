"""Fills the templates, and seals each page with a policy that allows only its own scripts."""

import base64
import hashlib
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import regex
from jinja2 import Environment, FileSystemBytecodeCache, FunctionLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from loop.axes.axis import shown
from loop.installation import cache_folder
from loop.reports import calibration, names, trims, wording
from loop.runlog.records import SPLITS
from loop.text import NOT_MEASURED, count, dollars, duration, one_line, p_value, score, signed, span
from site_builder import sources as paths
from site_builder.pages.card import draw_card
from site_builder.pages.page import SHOWCASE, SHOWCASE_PAGES, Listing, Page, headline_parts
from site_builder.privacy import Privacy
from site_builder.settings import SiteSettings
from site_builder.sources import INDEX, card_path, embed_path, log_path, page_path
from site_builder.theme import PlotlyBundle, Theme, asset

_RIGHT_TO_LEFT = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_PHRASE = regex.compile(rf"{_RIGHT_TO_LEFT}(?:[\p{{M}}\p{{Cf}} _-]*{_RIGHT_TO_LEFT})*\p{{M}}*")
UNREADABLE = "Unreadable"
# This runs before the first paint, so that the page never shows a layout it is about to replace.
_FIRST_SCRIPT = 'document.documentElement.className="js"'
# A table shows this for a figure that was not measured.
_DASH = "–"
_COMMON_SCRIPTS = ("dom", "folds", "lists", "copying")
_OTHERS = b"<!--others-->"
_EMPTY_PAGE = b"<!doctype html><title>Preview</title><body><main></main></body>"


def direction(text: str, labels: Collection[str] = ()) -> str:
    """Choose a text's `dir` by most of its words, as templates/scripts/dom.js does.

    A browser goes by the first letter, which in an Arabic row may be a Latin name's. The labels'
    words do not count, since an English prompt or summary may consist mostly of them.
    """
    if not _PHRASE.search(text):
        return "ltr"
    words, of_labels = _WORD.findall(text), set(_WORD.findall(" ".join(labels)))
    words = [word for word in words if word not in of_labels] or words
    return "rtl" if 2 * sum(bool(_PHRASE.match(word)) for word in words) > len(words) else "ltr"


def isolated(sentence: str, side: str = "ltr") -> Markup:
    """Escape a sentence, so that a right-to-left label in an English one cannot move the rest."""
    if side == "rtl":
        return escape(sentence)
    return Markup(_PHRASE.sub(r"<bdi>\g<0></bdi>", str(escape(sentence))))


@dataclass(frozen=True)
class IndexView:
    featured: Listing | None
    groups: dict[str, list[Listing]]
    """Each group lists its newest page first, and the showcase follows the user's own."""
    shared_splits: dict[tuple[str, ...], list[str]] | None
    """Each group of runs maps to the splits that it shares. It is `None` for a lone run."""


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
    """List a source that cannot be read. The error is left out, since it may quote a row."""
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
        for sharing in runs.values():
            if len(sharing) > 1:
                groups[tuple(sharing)].append(str(split))
    return dict(groups)


class Renderer:
    """Renders the files of one site. A page depends on the others only through `with_others`."""

    def __init__(
        self, settings: SiteSettings, theme: Theme, plotly: PlotlyBundle, has_showcase: bool
    ) -> None:
        self._settings, self._theme, self._plotly = settings, theme, plotly
        self._has_showcase = has_showcase

    def files(self, page: Page) -> tuple[dict[str, bytes], list[str]]:
        """Render a page, its compact view, its card and any log by path, and list any warnings."""
        summary, share = page.summary, page.share
        name = summary.listing.name
        context = {
            "listing": summary.listing,
            "privacy": summary.privacy,
            "is_public": summary.is_public,
            "share": share,
            "card": name,
            "view": page.view,
        }
        whole = self._html(
            page_path(name),
            page.template,
            (*_COMMON_SCRIPTS, *page.scripts),
            page.blobs,
            writeup=page.writeup,
            has_log_file=page.log_file is not None,
            **context,
        )
        scripts = ("dom", "picture", "embed") if share.timeline else ()
        compact = self._html(embed_path(name), "embed.html", scripts, share.blobs, **context)
        card = draw_card(share, self._theme, self._settings.title)
        files = {
            page_path(name): whole,
            embed_path(name): compact,
            card_path(name): card.png,
            **({log_path(name): page.log_file} if page.log_file else {}),
        }
        return files, [
            f"the card of {name} leaves out {one_line(text, 60)!r}, as its font cannot draw that; "
            "give it a font that can, in an @font-face rule of --css"
            for text in card.left_out
        ]

    def index(self, view: IndexView) -> bytes:
        listing = Listing("", group="", status="", headline="Recorded runs, each with its verdict.")
        listed = [view.featured, *(run for group in view.groups.values() for run in group)]
        card = next(run.name for run in listed if run and run.group != UNREADABLE)
        context = {"listing": listing, "privacy": max(Privacy), "is_public": False, "card": card}
        return self._html(INDEX, "index.html", _COMMON_SCRIPTS, {}, view=view, **context)

    def with_others(self, page: bytes, name: str, listings: Sequence[Listing]) -> bytes:
        others = sorted(
            (listing for listing in listings if listing.name != name),
            key=lambda listing: (listing.is_showcase, listing.recency),
            reverse=True,
        )
        section = _fill("parts/others.html", others=others, link=partial(_link, page_path(name)))
        before, _, after = page.split(_OTHERS)
        return _OTHERS.join([before, section, after])

    def as_featured(self, page: bytes) -> bytes:
        """Move a page one folder up. Text is escaped, so only our own links can match."""
        return page.replace(b'<a data-site href="../../', b'<a data-site href="../')

    def _html(
        self,
        path: str,
        template: str,
        scripts: Sequence[str],
        blobs: Mapping[str, str],
        **context: Any,
    ) -> bytes:
        script = "\n".join(asset(f"scripts/{name}.js") for name in scripts)
        allowed, blobs, base_url = [_FIRST_SCRIPT, script], dict(blobs), self._settings.base_url
        if "charts" in scripts:
            allowed.append(self._plotly.script)
            blobs["plotly"] = self._plotly.blob
        return _fill(
            template,
            path=path,
            blobs=blobs,
            site=self._settings,
            own_css=Markup(self._theme.css),
            has_showcase=self._has_showcase,
            link=partial(_link, path),
            address=lambda target: base_url and base_url + quote(target, errors="replace"),
            policy=Markup(_security_policy(allowed)),
            first_script=Markup(_FIRST_SCRIPT),
            script=Markup(script),
            **context,
        )


def preview_page(page: bytes | None, errors: Sequence[str]) -> tuple[bytes, str]:
    """Return a page as the preview serves it, and its version, which the page polls for.

    The build's errors stand at its top. A page that is missing waits for a build that makes it.
    """
    alert = _fill("parts/build_errors.html", errors=errors, is_missing=page is None)
    script = asset("scripts/reload.js")
    allowing = f"connect-src 'self'; script-src {_script_source(script)} "
    page = (page or _EMPTY_PAGE).replace(b"script-src ", allowing.encode(), 1)
    page = page.replace(b"<main", alert + b"<main", 1)
    version = hashlib.sha256(page).hexdigest()
    tag = f'<script data-version="{version}">{script}</script>\n</body>'
    return page.replace(b"</body>", tag.encode()), version


def _link(start: str, target: str) -> Markup:
    """Return the attributes of a link from one file of the site to another."""
    address = "../" * start.count("/") + quote(target, errors="replace")
    return Markup('data-site href="{}"').format(address)


def _fill(template: str, **context: Any) -> bytes:
    return _environment().get_template(template).render(context).encode(errors="replace")


class _CompiledTemplates(FileSystemBytecodeCache):
    """A cache of compiled templates that only costs time when it cannot be used."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(0o700, parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(asset),
        bytecode_cache=_CompiledTemplates(str(cache_folder() / "templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "wording": wording,
        "names": names,
        "calibration": calibration,
        "trims": trims,
        "paths": paths,
        "SHOWCASE": SHOWCASE,
        "asset": lambda name: Markup(asset(name)),
    }
    environment.filters |= {
        "count": count,
        "css_string": _css_string,
        "direction": direction,
        "headline_parts": headline_parts,
        "isolated": isolated,
        "dollars": dollars,
        "duration": duration,
        "label": shown,
        "number": lambda value: NOT_MEASURED if value is None else f"{value:,}",
        "p_value": p_value,
        "score": lambda value: _DASH if value is None else score(value),
        "shell_word": _shell_word,
        "signed": lambda value: _DASH if value is None else signed(value),
        "span": span,
    }
    return environment


def _security_policy(scripts: Sequence[str]) -> str:
    sources = " ".join(map(_script_source, scripts))
    return (
        f"default-src 'none'; script-src {sources}; style-src 'unsafe-inline'; "
        "img-src data:; font-src data:; base-uri 'none'; form-action 'none'"
    )


def _script_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _css_string(text: str) -> str:
    escaped = (c if c.isalnum() or c == " " else f"\\{ord(c):06x} " for c in text)
    return f"'{''.join(escaped)}'"


def _shell_word(stem: str, suffix: str) -> str:
    """Quote a file's name so that a reader can paste it into a command."""
    return shlex.quote(f"{'./' if stem.startswith('-') else ''}{stem}{suffix}")
