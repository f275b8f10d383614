"""The page of `loop settle`."""

from dataclasses import dataclass
from pathlib import Path

from loop.present.decision import percent
from loop.present.numbers import count, signed, span
from loop.present.settlement import settle_result, strata_table
from loop.runlog.question_reader import SettlementLog, read_settlement
from site_builder.pages.comparison.page import ComparisonDetails, JudgedRow, comparison_page
from site_builder.pages.page import Page
from site_builder.privacy.levels import Privacy


@dataclass(frozen=True)
class SettlementView:
    labelled: int
    pile_rows: int
    strata: list[list[str]]
    looks: list[list[str]]
    """A header, then every look, so that the last cannot pass for the only one."""


def settlement_page(name: str, path: Path, privacy: Privacy) -> Page:
    log = read_settlement(path)
    result = settle_result(log)
    details = ComparisonDetails(
        template="comparison/settlement.html",
        about=f"Settling {log.metadata.settles} on {count(result.pile_rows, 'new row')}",
        view=SettlementView(result.n, result.pile_rows, strata_table(result), _looks(log)),
        texts=[row.text for row in log.drawn.values()],
        rows=_judged_rows(log),
        notes={},
    )
    return comparison_page(name, log, result, details, privacy)


def _looks(log: SettlementLog) -> list[list[str]]:
    return [["Look", "Labels", "Change", "Interval", "Confidence", "Verdict"]] + [
        [
            f"Look {look.earlier_looks + 1}",
            f"{look.n:,}",
            signed(look.delta),
            span((look.low, look.high)),
            percent(1 - look.alpha),
            look.verdict.replace("_", " "),
        ]
        for look in log.looks
    ]


def _judged_rows(log: SettlementLog) -> list[JudgedRow]:
    """Only rows that have their label: whoever labels the rest should not see the answers."""
    labels, patterns = log.looks[-1].labels if log.looks else {}, log.metadata.patterns
    rows = ((row, patterns[row.pattern]) for row in log.drawn.values() if row.id in labels)
    return [JudgedRow(row.text, labels[row.id], given.a, given.b) for row, given in rows]
