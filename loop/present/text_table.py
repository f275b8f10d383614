"""A table for a terminal or as Markdown. Users' and models' text stays text in both."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len

Rows = Iterable[Sequence[str]]

# Controls that a terminal obeys, and the overrides that reverse the rest of a line.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Text that no Markdown renderer turns into markup, a link or a mention.
_INERT = re.compile(r"(?!.*www\.)(?:[^\W_]|[ .,;+%/()=-]|(?<=\w): |(?<=[^\W_])_(?=[^\W_]))*", re.I)


def text_table(rows: Rows, *, right: Collection[int] = ()) -> list[str]:
    """The lines of a table whose columns line up, wide characters included.

    The first row is the header, if there is one. The columns in `right` are aligned right.
    """
    columns = []
    for number, cells in enumerate(_columns(rows)):
        width = max(map(cell_len, cells))
        padded = []
        for cell in cells:
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if number in right else cell + padding)
        columns.append(padded)
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def markdown_table(rows: Rows, *, right: Collection[int] = ()) -> list[str]:
    """The lines of a Markdown table, whose header is the first row."""
    columns = []
    for number, cells in enumerate(_columns(rows)):
        header, *body = (markdown_text(cell).replace("|", "\\|") for cell in cells)
        columns.append([header, "---:" if number in right else "---", *body])
    return [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]


def markdown_text(text: str) -> str:
    """One line that renders as itself: a code span, unless it is plainly harmless."""
    text = one_line(text)
    if _INERT.fullmatch(text):
        return text
    longest_fence = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_fence + 1)
    return f"{fence} {text} {fence}" if longest_fence else f"{fence}{text}{fence}"


def one_line(text: str, limit: int | None = None) -> str:
    """Text for a cell. Past `limit` characters, it ends in an ellipsis."""
    line = _CONTROL.sub("\ufffd", " ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def _columns(rows: Rows) -> list[list[str]]:
    """A short row ends in empty cells."""
    return [[*map(one_line, cells)] for cells in zip_longest(*rows, fillvalue="")]
