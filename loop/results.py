"""Defines the base class of every result that a public function returns."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from os import PathLike, fspath
from typing import Any


@dataclass(frozen=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """Returns the result as plain JSON values, which the command prints under `--json`."""
        return _fields(self)


def _fields(value: Any) -> dict[str, Any]:
    """Converts a dataclass's fields, but for those kept out of its `repr`, which are for Python."""
    return {field.name: _plain(getattr(value, field.name)) for field in fields(value) if field.repr}


def _plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return fspath(value) if isinstance(value, PathLike) else value
