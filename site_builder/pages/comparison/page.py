"""What the pages of a comparison and of a settlement share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from loop.analysis.verification import Verification
from loop.axes.axis import shown
from loop.metrics.counts import Value
from loop.metrics.intervals import PairedChange
from loop.present.decision import Decision
from loop.present.numbers import count, dollars
from loop.runlog.question_reader import ComparisonLog, SettlementLog
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.integrity import ALTERED, log_warnings
from site_builder.pages.page import Claim, Listing, Page, shortened
from site_builder.pages.payloads import Payloads
from site_builder.privacy.comparisons import ComparisonWords
from site_builder.privacy.levels import Privacy

_MOST_ROWS = 1000


class JudgedRow(NamedTuple):
    """A row with a person's label."""

    text: str
    label: Value
    a: Value | None
    b: Value | None


@dataclass(frozen=True)
class ComparisonDetails:
    """What only one kind of log has."""

    template: str
    about: str
    """What is compared, in a line."""
    view: Any
    texts: Sequence[str]
    """Of every row in the log."""
    rows: Sequence[JudgedRow]
    notes: dict[str, str | None]
    """Users' descriptions, by title."""


@dataclass(frozen=True)
class RowView:
    outcome: str
    text: str
    label: str
    a: str
    b: str


@dataclass(frozen=True)
class ComparisonView:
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
    variants: dict[str, str]
    provenance: dict[str, str]
    prompts: dict[str, str] | None
    diff: Diff | None
    rows: list[RowView]
    """Those that A and B answer differently, the worst for B first."""
    notices: list[str]
    verification: Verification
    left_out: list[str]


def comparison_page(
    name: str,
    log: ComparisonLog | SettlementLog,
    result: Decision,
    own: ComparisonDetails,
    privacy: Privacy,
) -> Page:
    metadata, payloads = log.metadata, Payloads()
    words = ComparisonWords(own.texts, metadata.open_primary_axis().labels, privacy)
    if not privacy.hides_rows:
        payloads.add_log(log)
    view = _view(log, result, own, words, payloads)
    listing = Listing(
        name,
        group="Comparisons",
        status="fails_verify",
        headline=ALTERED,
        task=metadata.task and words.note(metadata.task),
        timestamp=metadata.timestamp,
    )
    if result.verification.ok:
        status, facts = result.verdict or "unfinished", view.variants | {"Cost": view.cost}
        listing = replace(listing, status=status, headline=result.headline, facts=facts)
    claim = Claim(
        is_real=True,
        is_run=False,
        is_finished=result.verdict is not None,
        is_users_own=True,
        recency=listing.recency,
    )
    return Page(
        listing,
        own.template,
        view,
        scripts=("search", "prompts", *(["cases"] * bool(view.rows))),
        blobs=payloads.blobs,
        log_file=payloads.log_file,
        claim=claim if result.verification.ok else None,
        published_rows=0 if privacy.hides_rows else len(own.texts),
        warnings=log_warnings(log, result.verification),
    )


def _view(
    log: ComparisonLog | SettlementLog,
    result: Decision,
    own: ComparisonDetails,
    words: ComparisonWords,
    payloads: Payloads,
) -> ComparisonView:
    metadata, change = log.metadata, None
    if result.verification.ok and result.delta is not None and result.interval:
        change = PairedChange(result.delta, *result.interval, 0)
    variants = {name.upper(): variant for name, variant in metadata.sides.items()}
    prompts = words.if_public({name: variant.prompt for name, variant in variants.items()})
    rows = words.if_public(_differing(own.rows)) or []
    notes = own.notes | {"Data": metadata.credit}
    notes |= {f"Model {name}": variant.model_note for name, variant in variants.items()}
    if metadata.a.model_note == metadata.b.model_note:
        notes |= {"Model A": None, "Model B": None, "Model": metadata.a.model_note}
    left_out = list(payloads.left_out)
    if rows[_MOST_ROWS:]:
        left_out.append(f"In the list of rows, all but the worst {_MOST_ROWS:,}.")
    if words.is_private:
        left_out.append("Every row, the prompts, the notices and the log: private.")
    return ComparisonView(
        about=words.note(own.about),
        own=own.view,
        objective=metadata.open_objective().title,
        change=change,
        margin=metadata.margin,
        scale=scale_around_zero([*(result.interval or ()), -(metadata.margin or 0)]),
        cost=f"{count(result.tokens, 'token')}, {dollars(result.cost)}",
        notes=[*map(words.note, result.notes)] if result.verification.ok else [],
        variants={name: words.note(f"{x.source} on {x.model}") for name, x in variants.items()},
        provenance={title: words.note(note) for title, note in notes.items() if note},
        prompts=prompts,
        diff=prompt_diff(*prompts.values()) if prompts else None,
        rows=rows[:_MOST_ROWS],
        notices=words.if_public(metadata.notices) or [],
        verification=words.verification(result.verification),
        left_out=left_out,
    )


def _differing(rows: Sequence[JudgedRow]) -> list[RowView]:
    outcomes = {(True, False): "broken", (False, False): "both wrong", (False, True): "fixed"}
    return [
        RowView(outcome, shortened(row.text), shown(row.label), shown(row.a), shown(row.b))
        for rights, outcome in outcomes.items()
        for row in rows
        if row.a != row.b and (row.a == row.label, row.b == row.label) == rights
    ]
