"""Moved to `reply_parser`."""

from loop.axes.reply_parser import json_object

__all__ = ["json_object"]
