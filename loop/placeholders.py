"""`{{column}}` placeholders in a prompt or a message template."""

import re
from collections.abc import Mapping

# A column's name may hold spaces, but no quotation mark or colon, as an example of JSON would.
_PLACEHOLDER = re.compile(r"\{\{([^{}\n\"':]+)\}\}")


def placeholders(template: str) -> set[str]:
    return {name.strip() for name in _PLACEHOLDER.findall(template)} - {""}


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that braces inside a value stay text."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1].strip(), found[0]), template)
