"""The page of `loop versus`."""

from dataclasses import dataclass
from pathlib import Path

from loop.analysis.labels import LabelResult
from loop.analysis.versus import both_variants
from loop.present.numbers import count
from loop.present.versus import flips_sentence, variant_table, versus_result
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import ComparisonMetadata
from loop.runlog.reader import read_as
from site_builder.pages.comparison.page import ComparisonDetails, JudgedRow, comparison_page
from site_builder.pages.comparison.variants import rows_elsewhere
from site_builder.pages.context import SiteContext
from site_builder.pages.later import later_results, recheck_status
from site_builder.pages.page import Page
from site_builder.pages.task import every_label
from site_builder.privacy.public import is_public
from site_builder.privacy.scrubber import SourceText


@dataclass(frozen=True)
class VersusView:
    scores: tuple[float | None, float | None]
    table: list[list[str]]
    flips: str | None
    labels: dict[str, LabelResult]


def versus_page(name: str, path: Path, site: SiteContext) -> Page:
    log = read_as(ComparisonLog, path)
    metadata, result = log.metadata, versus_result(log)
    is_paired = result.fixed is not None and result.broken is not None
    view = VersusView(
        scores=(result.a.score, result.b.score),
        table=variant_table(result, metadata.open_objective().title),
        flips=flips_sentence(result.fixed or 0, result.broken or 0) if is_paired else None,
        labels=result.labels,
    )
    details = ComparisonDetails(
        template="comparison/versus.html",
        about=_about(metadata),
        view=view,
        text=_source_text(log),
        is_public=is_public(metadata, metadata.rows),
        rows=_judged_rows(log) if is_paired else [],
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
    return [_source_text(read_as(ComparisonLog, path))]


def _source_text(log: ComparisonLog) -> SourceText:
    rows = log.metadata.rows
    return SourceText(
        [*(x.text for x in rows), *rows_elsewhere(log.metadata)],
        [x.id for x in rows],
        every_label(log.metadata),
    )


def _judged_rows(log: ComparisonLog) -> list[JudgedRow]:
    sheet = both_variants(log.metadata, log.answers)
    texts = [row.text for row in sheet.rows]
    return [
        JudgedRow(*row) for row in zip(texts, sheet.truth, *sheet.answers.values(), strict=True)
    ]
