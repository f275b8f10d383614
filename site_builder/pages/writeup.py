"""Markdown to HTML that can hold nothing but text and its formatting."""

import re
from collections.abc import Mapping

import markdown
import nh3
from markupsafe import Markup, escape

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_HEADING = re.compile(r"(</?h)([1-6])>")
# The write-up sits under the page's own second-level heading.
_TOP_LEVEL = 3


def render_markdown(source: str, facts: Mapping[str, str]) -> Markup:
    """`{{ name }}` becomes that fact, as text. An unknown name stays as typed."""
    converter = markdown.Markdown(extensions=["fenced_code", "tables"])
    converter.preprocessors.deregister("html_block")
    converter.inlinePatterns.deregister("html")
    body = _PLACEHOLDER.sub(lambda m: escape(facts.get(m[1], m[0])), converter.convert(source))
    shift = _TOP_LEVEL - min((int(level) for _, level in _HEADING.findall(body)), default=1)
    body = _HEADING.sub(lambda m: f"{m[1]}{min(6, int(m[2]) + shift)}>", body)
    return Markup(nh3.clean(body, tags=nh3.ALLOWED_TAGS - {"img", "area", "map"}))
