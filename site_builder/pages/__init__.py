"""A module for each kind of page. A kind reads one source into a `Page`, and has a template."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loop.errors import LoopError
from loop.runlog.reader import log_kind
from site_builder.pages.comparison.settlement import settlement_page, settlement_texts
from site_builder.pages.comparison.versus import versus_page, versus_texts
from site_builder.pages.context import SiteContext
from site_builder.pages.page import Page
from site_builder.pages.run.page import run_page, run_texts
from site_builder.privacy.levels import PrivacyPolicy
from site_builder.privacy.scrubber import Scrubber, SourceText
from site_builder.sources import is_eval_run


class _PageKind(NamedTuple):
    page: Callable[[str, Path, SiteContext], Page]
    texts: Callable[[Path], list[SourceText]]


_KINDS = {
    "run": _PageKind(run_page, run_texts),
    "comparison": _PageKind(versus_page, versus_texts),
    "settlement": _PageKind(settlement_page, settlement_texts),
}


def read_page(name: str, path: Path, site: SiteContext) -> Page:
    """Raises `LoopError` for a source that cannot be read."""
    return _kind_of(path).page(name, path, site)


def site_context(sources: Mapping[str, Path], policy: PrivacyPolicy) -> SiteContext:
    @cache
    def scrubber() -> Scrubber:
        texts = []
        for path in sources.values():
            # Its error is reported when its page is read.
            with suppress(LoopError):
                texts += _kind_of(path).texts(path)
        return Scrubber(texts)

    return SiteContext(sources, policy, scrubber)


def _kind_of(path: Path) -> _PageKind:
    if is_eval_run(path):
        from site_builder.pages.eval import eval_page, eval_texts

        return _PageKind(eval_page, eval_texts)
    return _KINDS[log_kind(path) or "run"]
