"""Write-ups: Markdown, as HTML that can hold nothing but text and its formatting."""

import html
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import markdown
import nh3
from markupsafe import Markup, escape

from loop.errors import LoopError
from loop.tables.text_files import read_text
from site_builder.pages.page import Page

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")
_CODE = re.compile(r"<code\b.*?</code>", re.DOTALL)
_HEADING = re.compile(r"(</?h)([1-6])>")
# The write-up sits under the page's own second-level heading.
_TOP_LEVEL = 3


def writeup_files(
    given: Path | None, pages: Mapping[str, Page], featured: str | None
) -> dict[str, Path]:
    """By page name. One file is about one run, so it goes to the featured one."""
    if given is None:
        return {}
    if not given.is_dir():
        if featured is None:
            raise LoopError(f"{given} is the featured run's write-up, and no run is featured")
        return {featured: given}
    names = [name for name, page in pages.items() if page.placeholders is not None]
    found = {name: path for name in names if (path := given / f"{name}.md").is_file()}
    if not found:
        raise LoopError(f"{given} holds no write-up; name each after its run, as NAME.md")
    return found


def with_writeup(page: Page, path: Path) -> Page:
    source = read_text(path)
    try:
        return replace(page, writeup=render_markdown(source, page.placeholders or {}))
    except LoopError as error:
        raise LoopError(f"{path}: {error}") from None


def render_markdown(source: str, facts: Mapping[str, str]) -> Markup:
    """`{{ name }}` becomes that fact, as text. An unknown name is an error, except in code."""
    converter = markdown.Markdown(extensions=["fenced_code", "tables"])
    converter.preprocessors.deregister("html_block")
    converter.inlinePatterns.deregister("html")
    body = converter.convert(source)
    for name in _PLACEHOLDER.findall(_CODE.sub("", body)):
        if name not in facts:
            raise LoopError(_unknown(html.unescape(name), facts))
    body = _PLACEHOLDER.sub(lambda m: escape(facts[m[1]]) if m[1] in facts else m[0], body)
    shift = _TOP_LEVEL - min((int(level) for _, level in _HEADING.findall(body)), default=1)
    body = _HEADING.sub(lambda m: f"{m[1]}{min(6, int(m[2]) + shift)}>", body)
    return Markup(nh3.clean(body, tags=nh3.ALLOWED_TAGS - {"img", "area", "map"}))


def _unknown(name: str, facts: Mapping[str, str]) -> str:
    close = get_close_matches(name.lower(), facts, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the names are {', '.join(facts)}"
    return f"unknown placeholder {{{{ {name} }}}}; {hint}"
