"""Turns run logs and eval runs into pages. Only the names in `__all__` are public."""

from site_builder.commands import BuiltSite, build

__all__ = ["BuiltSite", "build"]
