"""Fills templates, and seals each page with a policy that allows only its own scripts."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from loop.axes.axis import shown
from loop.folders import bundled_folder
from loop.present import numbers, wording
from site_builder.charts.plotly_bundle import PlotlyBundle
from site_builder.pages.page import FEATURED, INDEX, Listing, Page, log_path
from site_builder.settings import SiteSettings

# Runs before the first paint, so that the page never shows a layout it is about to replace.
_FIRST_SCRIPT = 'document.documentElement.className="js"'
# In a table of figures, for one that was not measured.
_DASH = "–"
_COMMON_SCRIPTS = ("dom", "folds", "lists")


class Renderer:
    """Renders the pages of one site, each of which links to the others."""

    def __init__(
        self, settings: SiteSettings, listings: Sequence[Listing], plotly: PlotlyBundle
    ) -> None:
        self._settings, self._plotly = settings, plotly
        self._listings = sorted(
            listings, key=lambda listing: (listing.is_showcase, listing.recency), reverse=True
        )

    def render(self, page: Page, path: str) -> bytes:
        """`path` is where in the site the page will stand."""
        names = (*_COMMON_SCRIPTS, *page.scripts)
        script = "\n".join(asset(f"scripts/{name}.js") for name in names)
        allowed, blobs = [_FIRST_SCRIPT, script], dict(page.blobs)
        if "charts" in page.scripts:
            allowed.append(self._plotly.script)
            blobs["plotly"] = self._plotly.blob

        def link(target: str) -> str:
            return "../" * path.count("/") + quote(target, errors="replace")

        return fill(
            page.template,
            view=page.view,
            listing=page.listing,
            writeup=page.writeup,
            blobs=blobs,
            others=[other for other in self._listings if other.name != page.listing.name],
            site_title=self._settings.title,
            privacy=self._settings.privacy,
            link=link,
            index_url=link(INDEX),
            featured_url=link(FEATURED),
            log_url=link(log_path(page.listing.name)) if page.log_file else None,
            policy=Markup(_security_policy(allowed)),
            first_script=Markup(_FIRST_SCRIPT),
            script=Markup(script),
        ).encode(errors="replace")


def fill(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def asset(name: str) -> str:
    return bundled_folder("site_builder", "templates").joinpath(name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "asset": lambda name: Markup(asset(name))}
    environment.filters |= {
        "count": numbers.count,
        "dollars": numbers.dollars,
        "duration": numbers.duration,
        "label": shown,
        "number": lambda value: numbers.NOT_MEASURED if value is None else f"{value:,}",
        "p_value": numbers.p_value,
        "score": lambda value: _DASH if value is None else numbers.score(value),
        "shell_word": _shell_word,
        "signed": lambda value: _DASH if value is None else numbers.signed(value),
        "span": numbers.span,
    }
    return environment


def _security_policy(scripts: Sequence[str]) -> str:
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in scripts)
    sources = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {sources}; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _shell_word(stem: str, suffix: str) -> str:
    """A file's name, as a reader can paste it into a command."""
    return shlex.quote(f"{'./' if stem.startswith('-') else ''}{stem}{suffix}")
