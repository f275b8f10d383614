"""The one door to the site builder, for the command and for programs."""

import threading
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from loop.events import Callbacks, Event
from site_builder.settings import DEFAULT_OUT, DEFAULT_SOURCE, BuiltSite, SiteSettings

__all__ = ["BuiltSite", "build"]

PathName = str | PathLike[str]


def build(
    sources: PathName | Iterable[PathName] = (),
    *,
    out: PathName = DEFAULT_OUT,
    featured: PathName | None = None,
    no_rows: bool | None = None,
    no_prompts: bool | None = None,
    title: str | None = None,
    writeup: PathName | None = None,
    plotly_js: PathName | None = None,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> BuiltSite:
    """Builds a page for each log or eval run in `sources`, the featured page and an index.

    `no_rows` and `no_prompts` default to what the site in `out` was last built with. A source
    that cannot be read is listed in the result's `errors`. When there is no site to build, this
    raises `LoopError` and changes nothing.
    """
    # Jinja, Plotly and numpy would slow every `--help`.
    from site_builder.building import build_site
    from site_builder.publishing import recorded_privacy

    given = [sources] if isinstance(sources, str | PathLike) else list(sources)
    if not given and (DEFAULT_SOURCE.exists() or not featured):
        given = [DEFAULT_SOURCE]
    settings = SiteSettings(
        sources=tuple(map(Path, given)),
        out=Path(out),
        featured=Path(featured) if featured else None,
        privacy=recorded_privacy(Path(out)).amended(no_rows=no_rows, no_prompts=no_prompts),
        title=title,
        writeup=Path(writeup) if writeup else None,
        plotly_js=Path(plotly_js) if plotly_js else None,
    )
    return build_site(settings, Callbacks(on_event, cancel))
