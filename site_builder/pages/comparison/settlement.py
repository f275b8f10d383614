"""The page of `loop settle`."""

from dataclasses import dataclass
from pathlib import Path

from loop.present.decision import percent
from loop.present.numbers import count, signed, span
from loop.present.settlement import settle_result, strata_table
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.reader import read_as
from site_builder.pages.comparison.page import ComparisonDetails, JudgedRow, comparison_page
from site_builder.pages.comparison.variants import rows_elsewhere
from site_builder.pages.context import SiteContext
from site_builder.pages.page import Page
from site_builder.pages.task import every_label
from site_builder.privacy.scrubber import SourceText


@dataclass(frozen=True)
class SettlementView:
    labelled: int
    pile_rows: int
    drawn: int
    drawn_differing: int
    strata: list[list[str]]
    looks: list[list[str]]
    """A header, then every look, so that the last cannot pass for the only one."""


def settlement_page(name: str, path: Path, site: SiteContext) -> Page:
    log = read_as(SettlementLog, path)
    result = settle_result(log)
    view = SettlementView(
        labelled=result.n,
        pile_rows=result.pile_rows,
        drawn=result.differ.drawn + result.agree.drawn,
        drawn_differing=result.differ.drawn,
        strata=strata_table(result),
        looks=_looks(log),
    )
    details = ComparisonDetails(
        template="comparison/settlement.html",
        about=f"Both answered {count(result.pile_rows, 'new row')}. A person labelled a sample.",
        view=view,
        text=_source_text(log),
        is_public=log.metadata.public,
        rows=_judged_rows(log),
        notes={},
    )
    return comparison_page(name, log, result, details, site)


def settlement_texts(path: Path) -> list[SourceText]:
    return [_source_text(read_as(SettlementLog, path))]


def _source_text(log: SettlementLog) -> SourceText:
    texts = [row.text for row in log.drawn.values()] + rows_elsewhere(log.metadata)
    return SourceText(texts, list(log.drawn), every_label(log.metadata))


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
        for look in log.interim_analyses
    ]


def _judged_rows(log: SettlementLog) -> list[JudgedRow]:
    """Only rows that have their label: whoever labels the rest should not see the answers."""
    looks, patterns = log.interim_analyses, log.metadata.patterns
    labels = looks[-1].labels if looks else {}
    rows = ((row, patterns[row.pattern]) for row in log.drawn.values() if row.id in labels)
    return [JudgedRow(row.text, labels[row.id], given.a, given.b) for row, given in rows]
