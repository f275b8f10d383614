"""Picks the page for each kind of source, and builds those of `versus` and `settle`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import NamedTuple

from loop.comparisons.decision import percent
from loop.comparisons.settle_result import settle_result, strata_table
from loop.comparisons.versus_result import (
    VersusResult,
    both_variants,
    flips_sentence,
    variant_table,
    versus_result,
)
from loop.errors import LoopError
from loop.reports.labels import LabelResult
from loop.runlog.comparisons import ComparisonMetadata
from loop.runlog.reader import ComparisonLog, Log, RunLog, SettlementLog, log_kind, read_as
from loop.text import count, dollars, signed, span
from site_builder.charts.chart import Scale, fitted_scale
from site_builder.pages.comparison import (
    ComparisonDetails,
    JudgedRow,
    comparison_page,
    rows_elsewhere,
)
from site_builder.pages.page import Page, SiteContext, every_label, later_results, recheck_status
from site_builder.pages.run.page import run_page, run_texts
from site_builder.privacy import PrivacyPolicy
from site_builder.privacy.runs import is_public
from site_builder.privacy.scrubber import Scrubber, SourceText
from site_builder.sources import is_eval_run


@dataclass(frozen=True)
class RoutingChart:
    """The score of a routed system against its cost, or against the share that it sends on."""

    is_by_cost: bool
    curve: list[tuple[float, float]]
    marks: dict[str, tuple[float, float]]
    """These are the cheap variant alone, the dear one alone, and the threshold chosen on B."""
    across: Scale
    up: Scale


def _routing_chart(result: VersusResult) -> RoutingChart | None:
    if not (system := result.routed):
        return None
    step = 1 if system.cheap == "a" else -1
    (cheap_name, dear_name), (cheap, dear) = result.variants[::step], (result.a, result.b)[::step]
    is_by_cost = bool(dear.cost_per_thousand) and cheap.cost_per_thousand is not None

    def place(cost: float | None, share: float, value: float | None) -> tuple[float, float]:
        return (cost or 0) if is_by_cost else 100 * share, value or 0

    curve = [place(point.cost_per_1000, point.share, point.score) for point in system.curve]
    marks = {
        f"{cheap_name} alone": place(cheap.cost_per_thousand, 0, cheap.score),
        f"{dear_name} alone": place(dear.cost_per_thousand, 1, dear.score),
        "routed at the threshold chosen on B": place(
            system.cost_per_1000, system.share, system.score
        ),
    }
    xs, ys = zip(*curve, *marks.values(), strict=True)
    across = fitted_scale([0, *xs], 4, 1e-4, (0, inf if is_by_cost else 100))
    ticks = {x: dollars(x) if is_by_cost else f"{x:g}%" for x in across.ticks}
    up = fitted_scale(ys, 4, 0.05, (-1, 1))
    return RoutingChart(is_by_cost, curve, marks, replace(across, ticks=ticks), up)


@dataclass(frozen=True)
class VersusView:
    scores: tuple[float | None, float | None]
    table: list[list[str]]
    flips: str | None
    labels: dict[str, LabelResult]
    routing: RoutingChart | None


def versus_page(name: str, path: Path, site: SiteContext) -> Page:
    log = read_as(ComparisonLog, path)
    metadata, result = log.metadata, versus_result(log)
    is_paired = result.fixed is not None and result.broken is not None
    view = VersusView(
        scores=(result.a.score, result.b.score),
        table=variant_table(result, metadata.open_objective().title),
        flips=flips_sentence(result.fixed or 0, result.broken or 0) if is_paired else None,
        labels=result.labels,
        routing=_routing_chart(result),
    )
    details = ComparisonDetails(
        template="comparison/versus.html",
        about=_about(metadata),
        view=view,
        text=_versus_text(log),
        is_public=is_public(metadata, metadata.rows),
        rows=_versus_rows(log) if is_paired else [],
        notes={"Labels": metadata.test_note or "labeller not stated"},
        figure=view.scores,
        status=recheck_status(result),
        later=later_results(log, site),
    )
    return comparison_page(name, log, result, details, site)


def _about(metadata: ComparisonMetadata) -> str:
    rows = count(len(metadata.rows), "row")
    if not metadata.recheck:
        compared = "prompts" if metadata.a.model == metadata.b.model else "models"
        return f"Two {compared} answered the same {rows}."
    asked = f"On {metadata.timestamp[:10]}, the model was asked"
    if metadata.is_paired:
        return f"{asked} afresh about {rows}, against its logged answers."
    return f"{asked} about {count(len(metadata.rows), 'new row')}, against its logged score."


def versus_texts(path: Path) -> list[SourceText]:
    return [_versus_text(read_as(ComparisonLog, path))]


def _versus_text(log: ComparisonLog) -> SourceText:
    rows = log.metadata.rows
    return SourceText(
        [*(x.text for x in rows), *rows_elsewhere(log.metadata)],
        [x.id for x in rows],
        every_label(log.metadata),
    )


def _versus_rows(log: ComparisonLog) -> list[JudgedRow]:
    sheet = both_variants(log.metadata, log.answers)
    texts = [row.text for row in sheet.rows]
    return [
        JudgedRow(*row) for row in zip(texts, sheet.truth, *sheet.answers.values(), strict=True)
    ]


@dataclass(frozen=True)
class SettlementView:
    labelled: int
    pile_rows: int
    drawn: int
    drawn_differing: int
    strata: list[list[str]]
    looks: list[list[str]]
    """The table lists every look, so that the last cannot pass for the only one."""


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
    sample = "A person labelled a sample." if result.n else "A sample is waiting for its labels."
    details = ComparisonDetails(
        template="comparison/settlement.html",
        about=f"Both answered {count(result.pile_rows, 'new row')}. {sample}",
        view=view,
        text=_settlement_text(log),
        is_public=log.metadata.public,
        rows=_settlement_rows(log),
        notes={},
    )
    return comparison_page(name, log, result, details, site)


def settlement_texts(path: Path) -> list[SourceText]:
    return [_settlement_text(read_as(SettlementLog, path))]


def _settlement_text(log: SettlementLog) -> SourceText:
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


def _settlement_rows(log: SettlementLog) -> list[JudgedRow]:
    """List only the labelled rows, since whoever labels the rest should not see the answers."""
    looks, patterns = log.interim_analyses, log.metadata.patterns
    labels = looks[-1].labels if looks else {}
    rows = ((row, patterns[row.pattern]) for row in log.drawn.values() if row.id in labels)
    return [JudgedRow(row.text, labels[row.id], given.a, given.b) for row, given in rows]


class _PageKind(NamedTuple):
    page: Callable[[str, Path, SiteContext], Page]
    texts: Callable[[Path], list[SourceText]]


_KINDS: dict[type[Log], _PageKind] = {
    RunLog: _PageKind(run_page, run_texts),
    ComparisonLog: _PageKind(versus_page, versus_texts),
    SettlementLog: _PageKind(settlement_page, settlement_texts),
}


def read_page(name: str, path: Path, site: SiteContext) -> Page:
    """Read a source into its page, or raise `LoopError` if it cannot be read."""
    return _kind_of(path).page(name, path, site)


def site_context(sources: Mapping[str, Path], policy: PrivacyPolicy) -> SiteContext:
    @cache
    def scrubber() -> Scrubber:
        texts = []
        for path in sources.values():
            # Its error is reported when its page is read.
            with suppress(LoopError):
                texts += _kind_of(path).texts(path)
        return Scrubber(texts)

    return SiteContext(sources, policy, scrubber)


def _kind_of(path: Path) -> _PageKind:
    if is_eval_run(path):
        from site_builder.pages.eval import eval_page, eval_texts

        return _PageKind(eval_page, eval_texts)
    return _KINDS[log_kind(path) or RunLog]
