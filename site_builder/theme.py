"""Reads the style sheets, fonts, images and plotly.js that pages embed, and picks their colours.

A page makes no request, so each file that the publisher supplies has a size limit.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

import tinycss2

from loop.errors import LoopError
from loop.installation import bundled_folder
from loop.tables.text_files import decode_file
from site_builder.pages.page import pack

if TYPE_CHECKING:
    from coloraide import Color

MAX_TEXT_BYTES, MAX_EMBEDDED_BYTES, _MAX_PLOTLY_BYTES = 2**20, 5 * 2**20, 32 * 2**20
IMAGE_TYPES = {f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif")} | {
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}
FONT_TYPES = {f".{name}": f"font/{name}" for name in ("woff2", "woff", "ttf", "otf")}
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_URL = re.compile(r"""url\(\s*(?:"([^"]*)"|'([^']*)'|([^)\s]*))\s*\)""", re.IGNORECASE)
_EMBEDDED_FONT = re.compile(r"data:font/\w+;base64,((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/=]{4})?)")
# The last module of plotly.js adds every other kind of chart to the core.
_ENTRY = re.compile(
    r"=(?P<core>[\w$]+)\(\);[\w$]+\.register\(\[[\w$(),]+\]\);"
    r"[\w$]+\.exports=[\w$]+\}\);return [\w$]+\(\);"
)
_ENTRY_SEARCHED = 20_000

Colours = dict[str, str]
"""The name of each CSS variable, without its dashes, maps to its value."""

_SCHEMES = ("light", "dark")
_SCHEME_QUERY = re.compile(r"prefers-color-scheme\s*:\s*(light|dark)")
_VARIABLE = re.compile(r"var\(\s*--([\w-]+)\s*(?:,([^()]*(?:\([^()]*\))?\s*))?\)")
_ROOTS = {":root", "html", "body", "html:root"}
# On the whole page, these properties do what the variables do.
_PROPERTIES = {"color": "ink", "background": "paper", "background-color": "paper"}
_DEEPEST_VARIABLE = 8
# WCAG asks this much of large text and of graphics.
_LEAST_CONTRAST = 3


def read_small_text(path: Path, kind: str, notices: list[str] | None = None) -> str:
    return decode_file(path, read_small(path, MAX_TEXT_BYTES, kind), notices).text.replace(
        "\r\n", "\n"
    )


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


class _Declaration(NamedTuple):
    scheme: str | None
    """The declaration holds only in this theme, or in both if it is `None`."""
    is_for_whole_page: bool
    name: str
    value: str


class Palette:
    """The colours of the light and the dark theme, from our style sheet and the owner's.

    Colours that were chosen for one background are never mixed with our colours for the other. A
    style sheet that has colours for only one theme therefore gives that theme to every reader.
    """

    def __init__(self, our_css: str, own_css: str) -> None:
        self._ours = {scheme: _our_colours(our_css, scheme) for scheme in _SCHEMES}
        self._own = list(_declarations(tinycss2.parse_stylesheet(own_css)))

    @property
    def css(self) -> str:
        """Return the rules that follow the owner's style sheet, and complete each theme."""
        if not self._has_colours(None, *_SCHEMES):
            return ""
        themes = {f"(prefers-color-scheme:{scheme})": self._theme(scheme) for scheme in _SCHEMES}
        # Paper is white, whatever the screen shows.
        tone, colours = self._theme("light")
        themes["print"] = "light", colours if tone == "light" else self._ours["light"]
        rules = [
            f"@media {media}{{:root{{color-scheme:{tone};"
            + "".join(f"--{name}:{value};" for name, value in colours.items())
            + "}}"
            for media, (tone, colours) in themes.items()
        ]
        rules.append("@media print{body{background:none;color:var(--ink)}}")
        return "\n".join(rules).replace("</", "<\\/")

    def for_card(self, name: str) -> str:
        """Return a colour of the light theme in hex, or ours if the owner's would not show."""
        if not self._has_colours(None, "light"):
            return self._ours["light"][name]
        tone, colours = self._theme("light")
        paper = self._parse(colours["paper"], "light")
        if paper is None or paper.alpha() < 1:
            paper = self._over(paper, self._ours[tone]["paper"])
        colour = paper if name == "paper" else self._parse(colours[name], "light")
        shown = colour and self._over(colour, paper)
        if shown is None or (
            name not in ("paper", "rule") and shown.contrast(paper) < _LEAST_CONTRAST
        ):
            return self._ours[_tone_of(paper)][name]
        return shown.convert("srgb").to_string(hex=True, alpha=False, fit="clip")

    def _theme(self, scheme: str) -> tuple[str, Colours]:
        """Return the tone of what a reader who prefers this scheme sees, and all its colours."""
        shared, own = self._colours(None), self._colours(scheme)
        shared_tone = self._tone(shared, scheme)
        if not self._has_colours(scheme):
            tone = (shared_tone or "light") if self._has_colours(None) else scheme
            return tone, self._ours[tone] | shared
        tone = self._tone(own, scheme) or scheme
        return tone, self._ours[tone] | (shared if (shared_tone or "light") == tone else {}) | own

    def _colours(self, scheme: str | None) -> Colours:
        """Return the colours that the owner gives the whole page under this condition."""
        colours = {}
        for found in self._own:
            if found.scheme == scheme and found.is_for_whole_page:
                name = found.name.removeprefix("--")
                if found.name in _PROPERTIES and not _VARIABLE.search(found.value):
                    if self._parse(found.value, scheme):
                        colours[_PROPERTIES[found.name]] = found.value
                elif name != found.name and name in self._ours["dark"]:
                    colours[name] = found.value
        return colours

    def _has_colours(self, *schemes: str | None) -> bool:
        return any(
            found.name.removeprefix("--") in self._ours["dark"]
            or (found.name in _PROPERTIES and self._parse(found.value, found.scheme))
            for found in self._own
            if found.scheme in schemes
        )

    def _tone(self, colours: Mapping[str, str], scheme: str) -> str | None:
        """Tell from the paper, or else from the ink, whether colours are for a dark page."""
        if paper := self._parse(colours.get("paper", ""), scheme):
            return _tone_of(paper) if paper.alpha() else None
        if ink := self._parse(colours.get("ink", ""), scheme):
            return "dark" if _tone_of(ink) == "light" else "light"
        return None

    def _parse(self, value: str, scheme: str | None) -> "Color | None":
        """Read any CSS colour, through the owner's own variables."""
        from coloraide import Color

        known = {x.name[2:]: x.value for x in self._own if x.scheme in (None, scheme)}
        for _ in range(_DEEPEST_VARIABLE):
            value = _VARIABLE.sub(lambda use: known.get(use[1], use[2] or ""), value)[:1000]
        with suppress(ValueError):
            return Color(value.strip())
        return None

    @staticmethod
    def _over(colour: "Color | None", background: "Color | str") -> "Color":
        from coloraide import Color

        return Color.layer([colour or background, background], out_space="srgb")


def _tone_of(colour: "Color") -> str:
    return "dark" if colour.contrast("white") > colour.contrast("black") else "light"


@cache
def _our_colours(css: str, scheme: str) -> Colours:
    """Return our colours, which are the variables that the dark theme changes."""
    found = list(_declarations(tinycss2.parse_stylesheet(css)))
    names = {x.name for x in found if x.scheme == "dark"}
    return {x.name[2:]: x.value for x in found if x.name in names and x.scheme in (None, scheme)}


def _declarations(
    nodes: list[Any], scheme: str | None = None, is_root: bool = False
) -> Iterator[_Declaration]:
    """Walk a style sheet's rules, except those for print. `light-dark()` counts as two."""
    for node in nodes:
        if node.type == "declaration":
            value = tinycss2.serialize(node.value).strip()
            if value.startswith("light-dark(") and not scheme:
                (call,) = tinycss2.parse_component_value_list(value)[:1]
                sides = "".join("\0" if x == "," else x.serialize() for x in call.arguments)
                for own, side in zip(_SCHEMES, sides.split("\0"), strict=False):
                    yield _Declaration(own, is_root, node.name, side.strip())
            else:
                yield _Declaration(scheme, is_root, node.name, value)
        elif node.type in ("at-rule", "qualified-rule") and node.content:
            prelude = tinycss2.serialize(node.prelude).strip().lower()
            inner = tinycss2.parse_blocks_contents(node.content)
            if node.type == "qualified-rule":
                selectors = {selector.strip() for selector in prelude.split(",")}
                yield from _declarations(inner, scheme, bool(selectors & _ROOTS))
            elif query := _SCHEME_QUERY.search(prelude):
                yield from _declarations(inner, query[1], is_root)
            elif prelude != "print":
                yield from _declarations(inner, scheme, is_root)


@dataclass(frozen=True)
class Theme:
    own_css: str
    """The owner's style sheet has its fonts and images embedded in it."""

    @cached_property
    def palette(self) -> Palette:
        return Palette(asset("styles/page.css"), self.own_css)

    @cached_property
    def css(self) -> str:
        """Return what a page has after our own style sheets."""
        return self.own_css and f"{self.own_css}\n{self.palette.css}"

    @cached_property
    def fonts(self) -> list[bytes]:
        """Return the font files that the owner's style sheet embeds."""
        return [base64.b64decode(font) for font in _EMBEDDED_FONT.findall(self.own_css)]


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
    script = decode_file(path, read_small(path, _MAX_PLOTLY_BYTES, "a Plotly bundle")).text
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
