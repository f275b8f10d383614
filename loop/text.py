"""Compares texts by their words, and writes numbers and tables in one way everywhere.

Letter case, spacing and Unicode form never tell two texts apart. Users' and models' text stays text
in a table, whether that is for a terminal or for Markdown.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

import regex
from rich.cells import cell_len

# Scripts written without spaces give a word for each character. In Thai, Lao, Burmese, Khmer and
# kana that is only a sound, of which a real word has several.
_SOUNDS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
_UNSPACED = f"{_SOUNDS}\u3400-\u9fff"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
# Vowel signs and accents belong to their letter, and Persian has joiners inside a word.
_STEM = rf"{_LETTER}+(?:(?:\p{{M}}+|[\u200c\u200d]+(?={_LETTER})){_LETTER}*)*"
WORD = regex.compile(rf"{_STEM}(?:['’]{_STEM})?|[{_UNSPACED}]\p{{M}}*", regex.VERSION1)
# This matches the same words in a text that is all ASCII, several times as fast.
ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)?")
_SOUND = regex.compile(f"[{_SOUNDS}]")
_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
_SOUNDS_PER_WORD = 3

NOT_MEASURED = "not measured"

Rows = Iterable[Sequence[str]]

# These are the controls that a terminal obeys, and the overrides that reverse the rest of a line.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# This matches text that no Markdown renderer turns into markup, a link or a mention.
_INERT = re.compile(r"(?!.*www\.)(?:[^\W_]|[ .,;+%/()=-]|(?<=\w): |(?<=[^\W_])_(?=[^\W_]))*", re.I)


def text_key(text: str) -> str:
    """Returns a key that ignores a text's letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(text: str) -> list[str]:
    key = text_key(text)
    return (ASCII_WORD if key.isascii() else WORD).findall(key)


def is_unspaced(word: str) -> bool:
    return bool(_UNSPACED_CHARACTER.match(word))


def pieces_per_word(pieces: list[str]) -> int:
    """Says how many of these results of `words` make one word, as a reader counts words."""
    sounds = sum(not piece.isascii() and bool(_SOUND.match(piece)) for piece in pieces)
    return _SOUNDS_PER_WORD if sounds > len(pieces) / 2 else 1


def score(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:z.3f}"


def signed(value: float | None) -> str:
    if value is None:
        return NOT_MEASURED
    return f"{value:+.3f}" if round(value, 3) else "0.000"


def span(interval: tuple[float, float]) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.3g}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return NOT_MEASURED
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def listing(names: Sequence[str], most: int = 5) -> str:
    """Joins names as `a, b and c`, or as `a, b and 7 more` if there are over `most`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def text_table(rows: Rows, *, right: Collection[int] = ()) -> list[str]:
    """Returns the lines of a table whose columns line up, wide characters included.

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
    """Returns the lines of a Markdown table, whose header is the first row."""
    columns = []
    for number, cells in enumerate(_columns(rows)):
        header, *body = (markdown_text(cell).replace("|", "\\|") for cell in cells)
        columns.append([header, "---:" if number in right else "---", *body])
    return [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]


def markdown_text(text: str) -> str:
    """Returns a line that renders as itself: a code span, unless the text is plainly harmless."""
    text = one_line(text)
    if _INERT.fullmatch(text):
        return text
    longest_fence = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_fence + 1)
    return f"{fence} {text} {fence}" if longest_fence else f"{fence}{text}{fence}"


def one_line(text: str, limit: int | None = None) -> str:
    """Makes a text safe for one cell. Past `limit` characters, it ends in an ellipsis."""
    line = _CONTROL.sub("\ufffd", " ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def _columns(rows: Rows) -> list[list[str]]:
    """Transposes rows into columns, and fills a short row with empty cells."""
    return [[*map(one_line, cells)] for cells in zip_longest(*rows, fillvalue="")]
