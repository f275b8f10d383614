"""A report's tables, laid out for a terminal or as Markdown. Text stays text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

# Text that no Markdown renderer turns into markup, a link or a mention.
_INERT = re.compile(r"(?!.*www\.)(?:[^\W_]|[ .,;+%/()=-]|(?<=\w): |(?<=[^\W_])_(?=[^\W_]))*", re.I)


@dataclass(frozen=True)
class SummaryTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    omitted: int = 0


@dataclass(frozen=True)
class EvalSummary:
    status: str
    subject: str
    facts: Sequence[str]
    tables: Sequence[SummaryTable] = ()


def as_text(summary: EvalSummary) -> str:
    blocks = ["\n".join([f"{summary.status.upper()}: {_line(summary.subject)}", *summary.facts])]
    return "\n\n".join(blocks + [table_as_text(table) for table in summary.tables if table.rows])


def table_as_text(table: SummaryTable) -> str:
    rows = [[*map(_line, row)] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return "\n  ".join([table.title, *lines, *_omission(table)])


def as_markdown(summary: EvalSummary) -> str:
    blocks = [f"## {summary.status.upper()}: {_literal(summary.subject)}"]
    blocks.append("\n".join(f"- {_literal(fact)}" for fact in summary.facts))
    for table in summary.tables:
        if table.rows:
            header, *rows = (
                [_literal(cell).replace("|", "\\|") for cell in row]
                for row in (table.header, *table.rows)
            )
            lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
            blocks += [f"### {table.title}", "\n".join(lines), *_omission(table)]
    return "\n\n".join(blocks) + "\n"


def _omission(table: SummaryTable) -> list[str]:
    return [f"{table.omitted:,} more are not shown; --json lists all."] if table.omitted else []


def _line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", " ".join(text.split()))


def _literal(text: str) -> str:
    text = _line(text)
    if _INERT.fullmatch(text):
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
