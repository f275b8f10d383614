"""A prompt of several named parts, as one text."""

from collections.abc import Mapping


def joined(parts: Mapping[str, str]) -> str:
    """A single part is the prompt itself. Several each stand under their name."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    return "\n\n".join(f"## {name}\n{text}" for name, text in parts.items())
