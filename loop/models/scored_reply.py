"""Writes labels as the JSON that the parser reads, for an example or a model without text."""

import json
from collections.abc import Mapping
from typing import Any


def json_reply(values: Mapping[tuple[str, ...], Any]) -> str:
    """An object with each value at its path."""
    root: dict[str, Any] = {}
    for (*outer, last), value in values.items():
        holder = root
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = value
    return json.dumps(root, ensure_ascii=False)
