"""A report's tables, laid out for a terminal or as Markdown. Text stays text in both."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.present.text_table import markdown_table, markdown_text, one_line, text_table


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


def summary_as_text(summary: EvalSummary) -> str:
    heading = "\n".join([f"{summary.status.upper()}: {one_line(summary.subject)}", *summary.facts])
    return "\n\n".join([heading, *(table_as_text(table) for table in summary.tables if table.rows)])


def table_as_text(table: SummaryTable) -> str:
    return "\n  ".join([table.title, *text_table([table.header, *table.rows]), *_omission(table)])


def summary_as_markdown(summary: EvalSummary) -> str:
    blocks = [f"## {summary.status.upper()}: {markdown_text(summary.subject)}"]
    blocks.append("\n".join(f"- {markdown_text(fact)}" for fact in summary.facts))
    for table in summary.tables:
        if table.rows:
            lines = markdown_table([table.header, *table.rows])
            blocks += [f"### {table.title}", "\n".join(lines), *_omission(table)]
    return "\n\n".join(blocks) + "\n"


def _omission(table: SummaryTable) -> list[str]:
    return [f"{table.omitted:,} more are not shown; --json lists all."] if table.omitted else []
