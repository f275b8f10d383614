"""The site's look: our style sheets, then the owner's."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from loop.errors import LoopError
from loop.folders import bundled_folder
from site_builder.inputs import FONT_TYPES, IMAGE_TYPES, data_url, is_remote, read_small_text

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_URL = re.compile(r"""url\(\s*(?:"([^"]*)"|'([^']*)'|([^)\s]*))\s*\)""", re.IGNORECASE)
_VARIABLE = re.compile(r"--([\w-]+)\s*:\s*([^;}]+)")


@dataclass(frozen=True)
class Theme:
    own_css: str
    """With its fonts and images inside it."""

    def values(self, name: str) -> list[str]:
        """What the owner's light theme gives a CSS variable, and then what ours does."""
        sheets = (self.own_css.partition("@media")[0], asset("styles/page.css"))
        found = (match for sheet in sheets for match in _VARIABLE.finditer(sheet))
        return [match[2].strip() for match in found if match[1] == name]


def read_theme(path: Path | None) -> Theme:
    if path is None:
        return Theme("")

    def embedded(match: re.Match[str]) -> str:
        address = match[match.lastindex or 0]
        if address.startswith(("data:", "#")):
            return match[0]
        if is_remote(address):
            raise LoopError(f"a page makes no request, so save {address} beside this file")
        return f'url("{data_url(address, path.parent, FONT_TYPES | IMAGE_TYPES)}")'

    css = _COMMENT.sub("", read_small_text(path, "a style sheet"))
    if "@import" in css.lower():
        raise LoopError(f"{path}: a page makes no request, so paste in what @import names")
    try:
        # In CSS this escape means the same, and it cannot end the page's style element.
        return Theme(_URL.sub(embedded, css).replace("</", "<\\/"))
    except LoopError as error:
        raise LoopError(f"{path}: {error}") from None


@cache
def asset(name: str) -> str:
    return bundled_folder("site_builder", "templates").joinpath(name).read_text(encoding="utf-8")
