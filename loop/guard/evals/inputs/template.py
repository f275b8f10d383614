"""The names that the builtin adapter imports. They are `loop.placeholders`'."""

from loop.placeholders import as_text, placeholders
from loop.placeholders import fill as render

__all__ = ["as_text", "placeholders", "render"]
