"""Finds and fills `{{name}}` placeholders, in a text or in any JSON value that holds texts.

Exported modules embed this file, so it uses the standard library alone.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")
# A name may hold spaces, but no quotation mark or colon, as an example of JSON would.
_NAME = re.compile(r"[^\n\"':]+")


def placeholders(template: Any) -> set[str]:
    """Returns the names of the placeholders anywhere in a template."""
    if isinstance(template, str):
        inside_braces = (text.strip() for text in _PLACEHOLDER.findall(template))
        return set(filter(_NAME.fullmatch, inside_braces))
    parts = template.values() if isinstance(template, dict) else template
    return set().union(*map(placeholders, parts)) if isinstance(template, dict | list) else set()


def variables_of(template: Any, given: Iterable[str] = ()) -> list[str]:
    """Infers a template's variables. A name such as `{{#if a}}` is text, unless it is `given`."""
    known = set(given)
    return sorted(name for name in placeholders(template) if name.isidentifier() or name in known)


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Fills a text in one pass, so braces in a value stay text. So does a name with no value."""
    return _PLACEHOLDER.sub(lambda found: as_text(values.get(found[1].strip(), found[0])), template)


def fill_all(template: Any, values: Mapping[str, Any]) -> Any:
    """Fills every text in a template of any shape."""
    if isinstance(template, dict):
        return {key: fill_all(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill_all(part, values) for part in template]
    return fill(template, values) if isinstance(template, str) else template


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
