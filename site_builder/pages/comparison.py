"""Builds what the pages of a comparison, a recheck and a settlement have in common."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from loop import text
from loop.axes.axis import shown
from loop.comparisons.decision import Decision
from loop.metrics.counts import Value
from loop.metrics.intervals import PairedChange
from loop.reports.names import capitalized, variant_names
from loop.reports.verification import Verification
from loop.reports.wording import provenance_sentence
from loop.runlog.classifier import ClassifierSpec
from loop.runlog.comparisons import Comparison, Variant
from loop.runlog.reader import ComparisonLog, SettlementLog
from loop.text import count, dollars, score, signed, span
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.diffs.history import ExampleChange, example_changes, request_texts, rule_text
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.page import (
    ALTERED,
    Claim,
    LaterResult,
    Listing,
    Page,
    PageSummary,
    Payloads,
    Share,
    SiteContext,
    every_label,
    later_facts,
    log_warnings,
    quotable,
    shortened,
    task_sentence,
)
from site_builder.privacy.scrubber import PageWords, SourceText
from site_builder.sources import page_path

_FROM_A_RUN = re.compile(r"(.+):(\d+)", re.DOTALL)
_MOST_ROWS = 1000


@dataclass(frozen=True)
class VariantView:
    name: str
    """The name is written as it reads inside a sentence."""
    description: str
    prompt: str

    @property
    def title(self) -> str:
        return capitalized(self.name)


@dataclass(frozen=True)
class LinkedRun:
    file: str
    page: str | None
    """The page is `None` if the run is not part of the site."""


def variants_of(metadata: Comparison, words: PageWords) -> tuple[VariantView, VariantView]:
    before, after = (
        VariantView(name, words.note(_description(variant)), words.prose(variant.prompt))
        for name, variant in zip(variant_names(metadata), (metadata.a, metadata.b), strict=True)
    )
    return before, after


def linked_runs(
    log: ComparisonLog | SettlementLog, site: SiteContext, words: PageWords
) -> list[LinkedRun]:
    sources = (_FROM_A_RUN.fullmatch(variant.source) for variant in log.metadata.variants.values())
    followed = [log.follows.file] if log.follows else []
    files = dict.fromkeys([*followed, *(source[1] for source in sources if source)])
    names = {file: site.name_of_file(file, near=log.path) for file in files}
    return [LinkedRun(words.note(file), name and page_path(name)) for file, name in names.items()]


def _description(variant: Variant) -> str:
    source = f"The text of {variant.source}"
    if from_a_run := _FROM_A_RUN.fullmatch(variant.source):
        file, iteration = from_a_run.groups()
        source = (
            f"The starting prompt of {file}" if iteration == "0" else f"Edit {iteration} of {file}"
        )
    if variant.examples:
        source += f", with {count(len(variant.examples), 'example')}"
    if variant.calibration:
        source += ", calibrated"
    return f"{source}, on {variant.model}"


def examples_of(metadata: Comparison, words: PageWords) -> list[ExampleChange]:
    changes = example_changes(metadata.a.examples, metadata.b.examples, metadata.primary_axis or "")
    if not words.privacy.hides_rows:
        return changes
    return [replace(x, id=f"#{at}", text="") for at, x in enumerate(changes, start=1)]


def _other_diffs(metadata: Comparison, words: PageWords) -> dict[str, Diff]:
    specs = [metadata.classifier(side) for side in metadata.variants]
    parts = {
        "The calibration": [rule_text(spec.calibration) for spec in specs],
        "The request": request_texts([*map(_request_fields, specs)], words.privacy.hides_rows),
    }
    return {name: prompt_diff(old, new) for name, (old, new) in parts.items() if old != new}


def _request_fields(spec: ClassifierSpec) -> dict[str, Any]:
    """Collect all that shapes a classifier's request, apart from its prompt and examples."""
    settings = spec.model_dump(include={"template", "swap"}, exclude_none=True)
    reply = {f"reply.{name}": value for name, value in spec.parts.get("reply settings", {}).items()}
    asked = {"logprobs": True} if spec.reply.logprobs else {}
    return settings | reply | asked | (spec.request.body if spec.request else {})


def rows_elsewhere(metadata: Comparison) -> list[str]:
    """List the texts that the prompts were tuned on, or that they show as examples."""
    examples = [row.text for variant in metadata.variants.values() for row in variant.examples]
    return examples + metadata.tuned_on.known_texts


class JudgedRow(NamedTuple):
    """A row with a person's label, and each variant's answer."""

    text: str
    label: Value
    before: Value | None
    after: Value | None


@dataclass(frozen=True)
class ComparisonDetails:
    """The parts of a comparison's page that depend on the kind of its log."""

    template: str
    about: str
    """This says in one line what is compared."""
    view: Any
    text: SourceText
    is_public: bool
    rows: Sequence[JudgedRow]
    notes: dict[str, str | None]
    """These are the user's own descriptions, by title."""
    figure: tuple[float | None, float | None] | None = None
    """These are the two variants' scores."""
    status: str | None = None
    """The page shows this status in place of the verdict, if it is set."""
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
    """This is the `view` of the page's `ComparisonDetails`."""
    objective: str
    change: PairedChange | None
    """The change is `None` until there is a verdict, and for a log that fails verify."""
    margin: float | None
    scale: Scale
    cost: str
    notes: list[str]
    variants: tuple[VariantView, VariantView]
    runs: list[LinkedRun]
    provenance: dict[str, str]
    diff: Diff | None
    examples: list[ExampleChange]
    other_diffs: dict[str, Diff]
    """These are the calibration and the request, where they differ."""
    labels: list[str]
    later: list[LaterResult]
    rows: list[RowView]
    """The variants answer these rows differently. Those that the second broke come first."""
    notices: list[str]
    verification: Verification
    left_out: list[str]

    @property
    def prompt(self) -> str:
        return self.variants[1].prompt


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
        supersedes=True,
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
        cost=f"{text.count(result.tokens, 'token')}, {dollars(result.cost)}",
        notes=[*map(words.note, result.notes)] if result.verification.ok else [],
        variants=variants,
        runs=linked_runs(log, site, words),
        provenance={title: words.note(note) for title, note in notes.items() if note},
        diff=None if words.privacy.hides_prompts else diff,
        examples=examples_of(metadata, words),
        other_diffs=_other_diffs(metadata, words),
        labels=every_label(metadata),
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
        figure=scores and (score(scores[0]), score(scores[1])),
        facts={variant.title: variant.description for variant in view.variants},
        interval=(view.change, view.scale) if view.change else None,
    )


def _placeholders(listing: Listing, result: Decision, view: ComparisonView) -> dict[str, str]:
    measured = {
        "delta": signed(result.delta),
        "interval": result.interval and span(result.interval),
        "rows": f"{result.n:,}",
        "tokens": f"{result.tokens:,}",
        "cost": dollars(result.cost),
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
