"""Labels as tables hold them, after a spreadsheet, pandas or NumPy has had its way."""

import re

from loop.axes.reply_parser import listed, split_list
from loop.words import text_key

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")
_GUARDED = re.compile(r"^'(?=[=+\-@])")
_ARRAY = re.compile(r"(?:np\.)?array\((\[.*\])(?:,\s*dtype=[^)]*)?\)", re.DOTALL)
_ITEM = re.compile(
    r"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|(-?\d+(?:\.\d*)?))\)?(?:\s*,\s*|\s+|$)"""
)


def cell_key(label: str) -> str:
    """Equal for 1 and 1.0, but not for 1.1 and 1.10, or for 7 and 007."""
    key = _GUARDED.sub("", text_key(label))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def list_items(cell: str) -> list[str] | None:
    """The items of a list, as JSON has it or as Python and NumPy print a list, tuple or set."""
    if (items := listed(cell)) is not None:
        return items
    if array := _ARRAY.fullmatch(cell):
        cell = array[1]
    if cell in ("set()", "()"):
        return []
    brackets, inner = cell[:1] + cell[-1:], cell[1:-1].strip()
    # "(1)" may be a label's name.
    if brackets not in ("[]", "{}", "()") or (brackets == "()" and "," not in inner):
        return None
    items, at = [], 0
    while found := _ITEM.match(inner, at):
        items.append("".join(found.groups("")).strip())
        at = found.end()
    if at == len(inner):
        return [item for item in items if item]
    is_bare_list = brackets == "[]" and re.fullmatch(r"[^\W\d][\w -]*(,[\w -]+)+", inner)
    return split_list(inner, ",") if is_bare_list else None


def split_cell(cell: str, separator: str | None = None) -> list[str]:
    items = list_items(cell)
    return split_list(cell, separator) if items is None else items
