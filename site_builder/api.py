"""The one door to the site builder, for the command and for programs."""

import threading
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from loop.events import Callbacks, Event
from site_builder.settings import BuiltSite

PathName = str | PathLike[str]


def build(
    sources: PathName | Iterable[PathName] = (),
    *,
    out: PathName | None = None,
    featured: PathName | None = None,
    no_rows: bool | None = None,
    no_prompts: bool | None = None,
    title: str | None = None,
    writeup: PathName | None = None,
    base_url: str | None = None,
    css: PathName | None = None,
    home: str | None = None,
    plotly_js: PathName | None = None,
    config: PathName | None = None,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> BuiltSite:
    """Builds a page for each log or eval run in `sources`, the featured page and an index.

    What is not given comes from `config`, which is site.toml where there is one. The page of a
    private task has only scores, counts and labels: `no_rows=True` adds masked prompts, and
    `no_rows=False` shows everything. A source that cannot be read is listed in the result's
    `errors`. When there is no site to build, this raises `LoopError` and changes nothing.
    """
    # Jinja, pydantic and numpy would slow every `--help`.
    from site_builder.building import build_site
    from site_builder.config import site_settings

    given = {
        "sources": [sources] if isinstance(sources, str | PathLike) else list(sources) or None,
        "out": out,
        "featured": featured,
        "no_rows": no_rows,
        "no_prompts": no_prompts,
        "title": title,
        "writeup": writeup,
        "base_url": base_url,
        "css": css,
        "home": home,
        "plotly_js": plotly_js,
    }
    settings = site_settings(Path(config) if config else None, given)
    return build_site(settings, Callbacks(on_event, cancel))
