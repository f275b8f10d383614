"""What the pages of a comparison and of a settlement share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from loop.analysis.verification import Verification
from loop.axes.axis import shown
from loop.metrics.counts import Value
from loop.metrics.intervals import PairedChange
from loop.present import numbers
from loop.present.decision import Decision
from loop.present.wording import provenance_sentence
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.diffs.examples import ExampleChange
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.comparison.variants import (
    LinkedRun,
    VariantView,
    examples_of,
    linked_runs,
    variants_of,
)
from site_builder.pages.context import SiteContext
from site_builder.pages.integrity import ALTERED, log_warnings, quotable
from site_builder.pages.later import LaterResult, later_facts
from site_builder.pages.page import Claim, Listing, Page, PageSummary, shortened
from site_builder.pages.payloads import Payloads
from site_builder.pages.task import every_label, task_sentence
from site_builder.privacy.scrubber import SourceText
from site_builder.privacy.words import PageWords
from site_builder.sharing.share import Share

_MOST_ROWS = 1000


class JudgedRow(NamedTuple):
    """A row with a person's label, and each variant's answer."""

    text: str
    label: Value
    before: Value | None
    after: Value | None


@dataclass(frozen=True)
class ComparisonDetails:
    """What only one kind of log has."""

    template: str
    about: str
    """What is compared, in a line."""
    view: Any
    text: SourceText
    is_public: bool
    rows: Sequence[JudgedRow]
    notes: dict[str, str | None]
    """Users' descriptions, by title."""
    figure: tuple[float | None, float | None] | None = None
    """Each variant's score."""
    status: str | None = None
    """Where that is not the verdict."""
    later: list[LaterResult] = field(default_factory=list)


@dataclass(frozen=True)
class RowView:
    outcome: str
    text: str
    label: str
    answers: tuple[str, str]


@dataclass(frozen=True)
class ComparisonView:
    task: str
    about: str
    own: Any
    """The `view` of its details."""
    objective: str
    change: PairedChange | None
    """`None` until there is a verdict, and for a log that fails verify."""
    margin: float | None
    scale: Scale
    cost: str
    notes: list[str]
    variants: tuple[VariantView, VariantView]
    runs: list[LinkedRun]
    provenance: dict[str, str]
    diff: Diff | None
    examples: list[ExampleChange]
    later: list[LaterResult]
    rows: list[RowView]
    """Those that the two answer differently, the worst for the second first."""
    notices: list[str]
    verification: Verification
    left_out: list[str]


def comparison_page(
    name: str,
    log: ComparisonLog | SettlementLog,
    result: Decision,
    own: ComparisonDetails,
    site: SiteContext,
) -> Page:
    words, payloads = site.words(own.text, own.is_public), Payloads()
    if not words.privacy.hides_rows:
        payloads.add_log(log)
    view = _view(log, result, own, words, site)
    view.left_out.extend(payloads.left_out)
    listing = _listing(name, log, result, view, words)
    if own.status and result.verification.ok:
        listing = replace(listing, status=own.status)
    claim = Claim(
        is_real=True,
        is_run=False,
        is_finished=result.verdict is not None,
        is_users_own=listing.is_users_own,
        is_showcase=False,
        recency=listing.recency,
    )
    summary = PageSummary(
        listing,
        words.privacy,
        own.is_public,
        claim=claim if result.verification.ok else None,
        published_rows=0 if words.privacy.hides_rows else len(own.text.texts),
        needs_review=words.needs_review(name),
        warnings=log_warnings(log, result.verification),
    )
    return Page(
        summary,
        own.template,
        view,
        _share(listing, view, own),
        scripts=("search", "prompts", "cases"),
        blobs=payloads.blobs,
        log_file=payloads.log_file,
        placeholders=_placeholders(listing, result, view),
    )


def _listing(
    name: str,
    log: ComparisonLog | SettlementLog,
    result: Decision,
    view: ComparisonView,
    words: PageWords,
) -> Listing:
    task = log.metadata.task and words.note(log.metadata.task)
    listing = Listing(name, "Comparisons", "fails_verify", ALTERED, task, log.metadata.timestamp)
    if not result.verification.ok:
        return listing
    facts = {variant.title: variant.description for variant in view.variants}
    return replace(
        listing,
        status=result.verdict or "unfinished",
        headline=result.headline,
        facts=later_facts(view.later) | facts | {"Cost": view.cost},
    )


def _view(
    log: ComparisonLog | SettlementLog,
    result: Decision,
    own: ComparisonDetails,
    words: PageWords,
    site: SiteContext,
) -> ComparisonView:
    metadata, change = log.metadata, None
    if result.verification.ok and result.delta is not None and result.interval:
        change = PairedChange(result.delta, *result.interval, 0)
    before, after = variants = variants_of(metadata, words)
    rows = words.if_public(_differing(own.rows)) or []
    model_notes = dict.fromkeys(filter(None, (metadata.a.model_note, metadata.b.model_note)))
    notes = own.notes | {"Data": metadata.credit, "Model": " ".join(model_notes)}
    notes["Answers"] = provenance_sentence(result.served_models, result.replies_reused)
    left_out = []
    if rows[_MOST_ROWS:]:
        left_out.append(f"In the list of rows, all but the worst {_MOST_ROWS:,}.")
    if words.privacy.hides_rows:
        left_out.append("Every row, the notices and the log: private.")
    diff = prompt_diff(before.prompt, after.prompt, labels=every_label(metadata))
    return ComparisonView(
        task=task_sentence(metadata),
        about=words.note(own.about),
        own=own.view,
        objective=metadata.open_objective().title,
        change=change,
        margin=metadata.margin,
        scale=scale_around_zero([*(result.interval or ()), -(metadata.margin or 0)]),
        cost=f"{numbers.count(result.tokens, 'token')}, {numbers.dollars(result.cost)}",
        notes=[*map(words.note, result.notes)] if result.verification.ok else [],
        variants=variants,
        runs=linked_runs(log, site, words),
        provenance={title: words.note(note) for title, note in notes.items() if note},
        diff=None if words.privacy.hides_prompts else diff,
        examples=examples_of(metadata, words),
        later=own.later,
        rows=rows[:_MOST_ROWS],
        notices=words.if_public(metadata.notices) or [],
        verification=words.verification(result.verification),
        left_out=left_out,
    )


def _share(listing: Listing, view: ComparisonView, own: ComparisonDetails) -> Share:
    scores = own.figure if view.change else None
    return Share(
        listing.task or listing.name,
        listing.headline,
        listing.status,
        about=view.task,
        figure=scores and (numbers.score(scores[0]), numbers.score(scores[1])),
        facts={variant.title: variant.description for variant in view.variants},
        interval=(view.change, view.scale) if view.change else None,
    )


def _placeholders(listing: Listing, result: Decision, view: ComparisonView) -> dict[str, str]:
    measured = {
        "delta": numbers.signed(result.delta),
        "interval": result.interval and numbers.span(result.interval),
        "rows": f"{result.n:,}",
        "tokens": f"{result.tokens:,}",
        "cost": numbers.dollars(result.cost),
    }
    return quotable(listing, measured) | {"objective": view.objective}


def _differing(rows: Sequence[JudgedRow]) -> list[RowView]:
    outcomes = {(True, False): "broken", (False, False): "both wrong", (False, True): "fixed"}
    return [
        RowView(outcome, shortened(text), shown(label), (shown(before), shown(after)))
        for rights, outcome in outcomes.items()
        for text, label, before, after in rows
        if before != after and (before == label, after == label) == rights
    ]
