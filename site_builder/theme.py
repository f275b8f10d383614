"""Reads the files that pages embed whole: style sheets, fonts, images and plotly.js.

A page makes no request, so each file that the publisher supplies has a size limit.
"""

import base64
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlsplit

from loop.errors import LoopError
from loop.installation import bundled_folder
from loop.tables.text_files import decode
from site_builder.pages.page import pack

MAX_TEXT_BYTES, MAX_EMBEDDED_BYTES, _MAX_PLOTLY_BYTES = 2**20, 5 * 2**20, 32 * 2**20
IMAGE_TYPES = {f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif")} | {
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}
FONT_TYPES = {f".{name}": f"font/{name}" for name in ("woff2", "woff", "ttf", "otf")}
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_URL = re.compile(r"""url\(\s*(?:"([^"]*)"|'([^']*)'|([^)\s]*))\s*\)""", re.IGNORECASE)
_VARIABLE = re.compile(r"--([\w-]+)\s*:\s*([^;}]+)")
# The last module of plotly.js adds every other kind of chart to the core.
_ENTRY = re.compile(
    r"=(?P<core>[\w$]+)\(\);[\w$]+\.register\(\[[\w$(),]+\]\);"
    r"[\w$]+\.exports=[\w$]+\}\);return [\w$]+\(\);"
)
_ENTRY_SEARCHED = 20_000


def read_small_text(path: Path, kind: str) -> str:
    return decode(read_small(path, MAX_TEXT_BYTES, kind)).text.replace("\r\n", "\n")


def read_small(path: Path, limit: int, kind: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise LoopError(f"{str(path)!r} cannot be the name of a file") from None
    if len(content) > limit:
        raise LoopError(f"{path} is over the limit of {limit // 2**20} MiB for {kind}")
    return content


def is_remote(address: str) -> bool:
    return address.startswith("//") or ":" in address.partition("/")[0]


def data_url(address: str, folder: Path, types: dict[str, str]) -> str:
    """Return a data URL for the file that a write-up or a style sheet in `folder` names."""
    path = folder / unquote(urlsplit(address).path)
    if path.suffix.lower() not in types:
        raise LoopError(f"{address} is none of {', '.join(types)}")
    content = read_small(path, MAX_EMBEDDED_BYTES, "an image or a font")
    return f"data:{types[path.suffix.lower()]};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Theme:
    own_css: str
    """The owner's style sheet has its fonts and images embedded in it."""

    def values(self, name: str) -> list[str]:
        """List the values of a CSS variable in the owner's light theme, and then in ours."""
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


@dataclass(frozen=True)
class PlotlyBundle:
    script: str
    blob: str


def plotly_bundle(path: Path | None) -> PlotlyBundle:
    """Return the user's bundle as it is, or else the core of the one in Plotly's package."""
    if path is None:
        return _installed_bundle()
    script = decode(read_small(path, _MAX_PLOTLY_BYTES, "a Plotly bundle")).text
    if "Plotly" not in script:
        raise LoopError(f"{path} is not a plotly.js bundle")
    return PlotlyBundle(script, pack(script.encode()))


@cache
def _installed_bundle() -> PlotlyBundle:
    source = files("plotly").joinpath("package_data", "plotly.min.js")
    script = _core_of(source.read_text(encoding="utf-8"))
    return PlotlyBundle(script, pack(script.encode()))


def _core_of(script: str) -> str:
    """Cut a bundle down to its core, which is a quarter of it, and its licences.

    Each module stands after those that it needs, so everything after the core can go. A bundle that
    is laid out in another way is kept whole.
    """
    entry = _ENTRY.search(script, len(script) - _ENTRY_SEARCHED)
    if not entry:
        return script
    core = re.search(rf"var {re.escape(entry['core'])}=[\w$]+\([^{{}}]*\{{[^{{}}]*\}}\);", script)
    if not core:
        return script
    return f"{script[: core.end()]}return {entry['core']}();{script[entry.end() :]}"
