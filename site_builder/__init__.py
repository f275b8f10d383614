"""Turns run logs and eval runs into pages. Only the names in `__all__` are public."""

from site_builder.api import build
from site_builder.settings import BuiltSite

__all__ = ["BuiltSite", "build"]
