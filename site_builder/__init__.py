"""Turns run logs and eval runs into pages. Only the names in `__all__` are public."""

import threading
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.options import takes
from site_builder.options import BuiltSite, SiteOptions, Sources

__all__ = ["BuiltSite", "build"]


@takes(SiteOptions)
def build(
    sources: Sources = (),
    *,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> BuiltSite:
    """Build a page for each run, the featured page and an index.

    What is not given comes from `config`, which is site.toml where there is one. The page of a
    private task has only scores, counts and labels: `no_rows=True` adds masked prompts, and
    `no_rows=False` shows everything. A source that cannot be read is listed in the result's
    `errors`. When there is no site to build, this raises `LoopError`. A build that fails
    adds no page, but still removes the earlier pages that show more than it may.
    """
    from site_builder.building import build_site
    from site_builder.publishing import publishing
    from site_builder.settings import intended_site, site_settings

    try:
        settings = site_settings(sources, **options)
    except LoopError:
        with publishing(*intended_site(options)):
            raise
    return build_site(settings, Callbacks(on_event, cancel))
