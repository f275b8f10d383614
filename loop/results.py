"""Defines what public functions return, and how that shows as JSON and in a notebook."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from html import escape
from os import PathLike, fspath
from typing import Any

_ROWS_SHOWN = 10
_CELL_CHARS = 300


@dataclass(frozen=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """Returns the result as plain JSON values, which the command prints under `--json`."""
        return _fields(self)

    def _repr_html_(self) -> str:
        """Shows the words that the command prints or, if the result has none, its fields."""
        has_own_str = type(self).__str__ is not object.__str__
        if text := str(self) if has_own_str else getattr(self, "text", ""):
            headline, _, rest = text.partition("\n")
            return html_text(headline, bold=True) + html_text(rest)
        return _html_table(["field", "value"], self.to_dict().items(), limit=None)


class RowList(list[dict[str, Any]]):
    """A list of dicts, which `pandas.DataFrame` takes as it is and a notebook shows as a table."""

    def _repr_html_(self) -> str:
        shown = self[:_ROWS_SHOWN]
        header = list(dict.fromkeys(name for row in shown for name in row))
        table = _html_table(header, (map(row.get, header) for row in shown), _CELL_CHARS)
        return f"{table}<p>{len(shown)} of {len(self):,} rows</p>"


def html_text(text: str, *, bold: bool = False) -> str:
    """Returns HTML that shows a text as it is. In `pre`, a notebook takes no `$` for a formula."""
    style = "white-space:pre-wrap;margin:0;text-align:left" + ";font-weight:bold" * bold
    shown = escape(text.encode(errors="replace").decode())
    return f'<pre dir="auto" style="{style}">{shown}</pre>'


def _html_table(header: Iterable[str], rows: Iterable[Iterable[Any]], limit: int | None) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        text = "" if value is None else str(value)
        return html_text(text if limit is None or len(text) <= limit else f"{text[:limit]}…")

    head = "".join(f"<th>{html_text(name, bold=True)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell(x)}</td>' for x in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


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
