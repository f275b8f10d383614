"""The escapes that keep a cell text in a spreadsheet, each beside what undoes it."""

import re

_FORMULA = r"(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
# A text that looks guarded already gets one more apostrophe, so that it too reads back as it was.
_NEEDS_GUARD = re.compile(rf"'*{_FORMULA}")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_NOT_IN_WORKBOOK = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def guard_formula(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    is_formula = _NEEDS_GUARD.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell


def escape_controls(text: str) -> str:
    """A workbook holds a control character as `_x0001_`."""
    return _NOT_IN_WORKBOOK.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unescape_controls(cell: str) -> str:
    if "_x" not in cell:
        return cell
    text = re.sub(r"_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), cell)
    # Excel may so write each half of an emoji.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
