"""`{{name}}` placeholders in a prompt's template."""

import json
import re
from collections.abc import Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{\s*([^\s{}]+)\s*\}\}")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def placeholders(template: Any) -> set[str]:
    """Those whose names are identifiers. Other double braces are taken to be plain text."""
    if isinstance(template, str):
        return {name for name in _PLACEHOLDER.findall(template) if name.isidentifier()}
    parts = template.values() if isinstance(template, dict) else template
    return set().union(*map(placeholders, parts)) if isinstance(template, dict | list) else set()


def render(text: str, inputs: Mapping[str, Any]) -> str:
    """In one pass, so that a placeholder inside an input stays as it is."""
    return _PLACEHOLDER.sub(lambda found: as_text(inputs.get(found[1], found[0])), text)


def render_all(template: Any, inputs: Mapping[str, Any]) -> Any:
    """Every text in a template of any shape."""
    if isinstance(template, dict):
        return {key: render_all(part, inputs) for key, part in template.items()}
    if isinstance(template, list):
        return [render_all(part, inputs) for part in template]
    return render(template, inputs) if isinstance(template, str) else template
