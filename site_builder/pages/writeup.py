"""Turns a Markdown write-up into HTML that holds nothing but text, formatting and images."""

import html
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from markupsafe import Markup, escape

from loop.errors import LoopError
from site_builder.pages.page import Page, shortened
from site_builder.pages.rendering import direction
from site_builder.sources import RUNS_FOLDER
from site_builder.theme import IMAGE_TYPES, data_url, is_remote, read_small_text

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")
_CODE = re.compile(r"<code\b.*?</code>", re.DOTALL)
_HEADING = re.compile(r"(</?h)([1-6])>")
_BLOCK = re.compile(r"<(p|ul|ol|blockquote|h[1-6])>")
# A link is relative to the run's own page, and must lead to the same place from the featured one.
_RELATIVE_LINK = re.compile(r'<a href="(?![/#?"]|[^/"]*:)')
_IMAGE = re.compile(r'<img(?: \w+="[^"]*")*>')
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')
_SUFFIXES = (".md", ".markdown")
# A plain NAME.md beside a log may be private notes, so a write-up there has to say what it is.
_BESIDE_LOG = ".writeup.md"
_PARAGRAPH = re.compile(r"<p\b.*?</p>", re.DOTALL)
_MOST_IMAGE_BYTES = 20 * 2**20
# The write-up sits under the page's own second-level heading.
_TOP_LEVEL = 3


def writeups_beside(sources: Mapping[str, Path]) -> dict[str, Path]:
    """Map each page's name to NAME.writeup.md, if that lies beside its log NAME.jsonl."""
    logs = {name: path for name, path in sources.items() if path.is_file()}
    paths = {name: path.with_name(path.stem + _BESIDE_LOG) for name, path in logs.items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def writeups_in(folder: Path | None, names: Collection[str]) -> dict[str, Path]:
    """Map each page's name to NAME.md in a folder. The result is empty if no folder was given."""
    if folder is None or not folder.is_dir():
        return {}
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in _SUFFIXES]
    found: dict[str, Path] = {}
    for path in files:
        if path.stem in found:
            raise LoopError(f"{found[path.stem]} and {path} are write-ups of one page; keep one")
        if path.stem in names:
            found[path.stem] = path
        elif path.name.endswith(_BESIDE_LOG) or path.name.startswith("."):
            continue
        elif path.stem.upper() != "README":
            hint = _hint(path.stem, names, "pages")
            raise LoopError(f"{path} is named after no page of this site; {hint}")
    if not found:
        raise LoopError(f"{folder} holds no write-up; name each after its page, as NAME.md")
    return found


def with_writeup(page: Page, path: Path) -> Page:
    warnings = list(page.summary.warnings)
    source = read_small_text(path, "a write-up", warnings)
    try:
        writeup = render_markdown(source, page.placeholders, path.parent)
    except RecursionError:
        raise LoopError(f"{path}: its lists or quotations are nested too deeply") from None
    except LoopError as error:
        raise LoopError(f"{path}: {error}") from None
    paragraphs = (Markup(paragraph).striptags() for paragraph in _PARAGRAPH.findall(writeup))
    about = next(map(shortened, filter(None, paragraphs)), None)
    listing = replace(page.summary.listing, about=about)
    summary = replace(page.summary, listing=listing, warnings=warnings)
    return replace(page, writeup=writeup, summary=summary)


def render_markdown(source: str, facts: Mapping[str, str], folder: Path) -> Markup:
    """Render Markdown, with `{{ name }}` replaced by that fact. An unknown name is an error."""
    # Most builds have no write-up.
    import nh3
    from markdown_it import MarkdownIt

    body = MarkdownIt("js-default").render(source)
    for name in _PLACEHOLDER.findall(_CODE.sub("", body)):
        if name not in facts:
            hint = _hint(html.unescape(name).lower(), facts, "names")
            raise LoopError(f"unknown placeholder {{{{ {html.unescape(name)} }}}}; {hint}")
    body = _PLACEHOLDER.sub(lambda m: escape(facts[m[1]]) if m[1] in facts else m[0], body)
    shift = _TOP_LEVEL - min((int(level) for _, level in _HEADING.findall(body)), default=1)
    body = _HEADING.sub(lambda m: f"{m[1]}{min(6, int(m[2]) + shift)}>", body)
    clean = nh3.clean(body, tags=nh3.ALLOWED_TAGS - {"area", "map"})
    clean = _RELATIVE_LINK.sub(f'<a data-site href="../../{RUNS_FOLDER}/', clean)
    return Markup(_BLOCK.sub(_with_direction, _with_images(clean, folder)))


def _with_direction(block: re.Match[str]) -> str:
    """Give a block the direction of most of its words, and not that of its first letter."""
    text = block.string[block.end() :].partition(f"</{block[1]}>")[0]
    return f'<{block[1]} dir="{direction(Markup(text).striptags())}">'


def _with_images(body: str, folder: Path) -> str:
    """Embed local images and turn remote ones into links, since a page makes no request."""
    size = 0

    def embedded(image: re.Match[str]) -> str:
        nonlocal size
        attributes: dict[str, str] = dict(_ATTRIBUTE.findall(image[0]))
        address, alt = attributes.get("src", ""), attributes.get("alt", "")
        if not address:
            return alt
        if is_remote(address):
            return f'<a href="{address}" rel="noopener noreferrer">{alt or "An image"}</a>'
        url = data_url(html.unescape(address), folder, IMAGE_TYPES)
        if (size := size + len(url)) > _MOST_IMAGE_BYTES:
            raise LoopError(f"its images are over the limit of {_MOST_IMAGE_BYTES // 2**20} MiB")
        return f'<img src="{url}" alt="{alt}">'

    return _IMAGE.sub(embedded, body)


def _hint(name: str, known: Collection[str], noun: str) -> str:
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"the {noun} are {', '.join(known)}"
