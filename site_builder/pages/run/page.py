"""Reads a run's log into everything that its page shows, before any HTML is written."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.reports.calibration import promise_sentences
from loop.reports.headlines import earlier_loss
from loop.reports.summary import Report, report
from loop.reports.trims import Savings, savings_of
from loop.reports.verification import Verification, verify
from loop.reports.wording import SHARED_FLAW, ancestry_sentence, exposure_sentence
from loop.runlog.prompts import prompt_length, with_examples_as_text
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import Iteration, Trial
from loop.text import score, signed
from site_builder.charts.chart import (
    Chart,
    Scale,
    Series,
    Timeline,
    Tree,
    figure_json,
    scale_around_zero,
    tree_of,
)
from site_builder.charts.picture import Picture
from site_builder.diffs.history import ExampleChange, Passage, credited_lines, request_texts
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
    later_results,
    log_warnings,
    other_results,
    pack_json,
)
from site_builder.pages.run import curves
from site_builder.pages.run.cards import Card, MarkedLine, cards_of, examples_between, marked_lines
from site_builder.pages.run.curves import Confidence, confidence_of
from site_builder.pages.run.rows import (
    ListedRow,
    compact_picture,
    payloads_of,
    rows_worst_first,
    whole_picture,
)
from site_builder.pages.run.scores import MATRIX_LABELS, Scores, labels_listed
from site_builder.pages.run.story import Goodhart, Story, goodhart_of, placeholders, story_of
from site_builder.privacy import Privacy
from site_builder.privacy.runs import PrivateRun, is_public, source_text
from site_builder.privacy.scrubber import SourceText

_SCRIPTS = (
    "search",
    "picture",
    "player",
    "prompts",
    "compare",
    "rows",
    "row_lists",
    "marks",
    "charts",
    "coverage",
)
# These fields of a request hold the prompt and the examples.
_TURNS = ("system", "instructions", "messages", "input")


@dataclass(frozen=True)
class RunView:
    """What a run's templates read. On a private page, it comes from the log's redacted copy."""

    scores: Scores
    report: Report
    privacy: Privacy
    prompt_lengths: list[int]
    """These are the lengths in the log, before anything was masked."""
    requests: list[str]
    """Each iteration's request is written without its prompt and its examples."""
    text_lacks: list[str]
    """The winner was measured with these parts, which its text does not hold."""
    later: list[LaterResult]
    other_checks: list[LaterResult]
    """These were of other classifiers than the winner, so only the ending lists them."""
    marked: list[MarkedLine]
    """A trim's page shows the untrimmed prompt and examples, with the fate of each part."""

    @property
    def log(self) -> RunLog:
        return self.scores.log

    @property
    def verification(self) -> Verification:
        return self.report.verification

    @cached_property
    def labels(self) -> list[str]:
        return every_label(self.log.metadata)

    @property
    def prompt(self) -> str:
        return self.log.iterations[self.timeline.best].prompt if self.log.iterations else ""

    @property
    def is_trusted(self) -> bool:
        """Tell whether the run's scores can be compared with each other."""
        return self.verification.ok and not self.report.model_changed

    @cached_property
    def story(self) -> Story:
        return story_of(self.scores, self.report)

    @property
    def cautions(self) -> list[str]:
        others = [
            SHARED_FLAW,
            ancestry_sentence(self.log, self.report),
            exposure_sentence(self.log),
        ]
        others += self.log.summary.notices if self.log.summary else []
        others += self.report.new_labels.notes if self.report.new_labels else []
        others += promise_sentences(self.log) if self.verification else []
        return [*self.report.cautions, *(note for note in self.report.notes if note in others)]

    @cached_property
    def payloads(self) -> Payloads:
        return payloads_of(
            self.log, self.report, self.rows, self.picture, self.requests, self.privacy
        )

    @property
    def on_c(self) -> tuple[float, float] | None:
        """Return the scores of the baseline and the winner on C, if both can be trusted."""
        if not self.log.iterations or self.report.mock or not self.is_trusted:
            return None
        before, after = (self.scores.at(at, "C") for at in (0, self.timeline.best))
        return None if before is None or after is None else (before, after)

    @cached_property
    def savings(self) -> Savings | None:
        return savings_of(self.log) if self.marked and self.on_c else None

    @cached_property
    def rows(self) -> list[ListedRow]:
        return rows_worst_first(self.scores, self.report)

    @cached_property
    def picture(self) -> Picture | None:
        if not self.rows:
            return None
        labels = self.log.metadata.open_primary_axis().labels
        return whole_picture(self.rows, labels, self.timeline.best)

    @cached_property
    def confidence(self) -> Confidence | None:
        return confidence_of(self.log) if self.on_c else None

    @cached_property
    def goodhart(self) -> Goodhart | None:
        return goodhart_of(self.scores, self.report)

    @cached_property
    def timeline(self) -> Timeline:
        return curves.timeline_of(self.log, self.report.best_iteration or 0)

    @cached_property
    def cards(self) -> list[Card]:
        """List the cards, the baseline's first. There are none until it is scored."""
        if not self.log.iterations:
            return []
        has_prompts = not self.privacy.hides_prompts
        return cards_of(self.scores, self.timeline, self.report.edits, has_prompts)

    @cached_property
    def main_chart(self) -> Chart | None:
        if not self.log.iterations:
            return None
        return curves.score_chart(self.scores, self.timeline, self.report.splits.get("C"))

    @cached_property
    def small_charts(self) -> list[Chart]:
        if not self.log.iterations:
            return []
        return curves.small_charts(self.scores, self.timeline, self.prompt_lengths)

    @cached_property
    def gaps(self) -> list[Series]:
        return curves.gap_series(self.scores)

    @cached_property
    def figures(self) -> dict[str, Any]:
        charts = filter(None, [self.main_chart, *self.small_charts])
        return {chart.id: figure_json(chart) for chart in charts}

    @property
    def winner_was_edited(self) -> bool:
        return self.log.iterations[self.timeline.best].prompt != self.log.iterations[0].prompt

    @property
    def winning_text(self) -> str:
        """Return the prompt as `loop export` gives it, with any examples after it."""
        metadata, winner = self.log.metadata, self.log.iterations[self.timeline.best]
        if self.privacy.hides_rows or not winner.examples:
            return winner.prompt
        examples = metadata.rows_of_a(winner.examples)
        return with_examples_as_text(metadata, winner.prompt, examples)

    @property
    def winning_examples(self) -> list[ExampleChange]:
        return examples_between(self.log, self.timeline.best, self.timeline.best)

    @property
    def last_trials(self) -> list[Trial]:
        """List the trials of a last round that gave no iteration."""
        return [x for x in self.log.every(Trial) if x.iteration >= len(self.log.iterations)]

    @cached_property
    def tree(self) -> Tree | None:
        return None if self.log.metadata.trims else tree_of(self.timeline)

    @cached_property
    def winner(self) -> list[list[Passage]]:
        steps = self.log.iterations
        return credited_lines({at: steps[at].prompt for at in self.timeline.kept})

    @cached_property
    def edit_scale(self) -> Scale:
        changes = [card.on_b for card in self.cards if card.on_b]
        return scale_around_zero([end for each in changes for end in (each.low, each.high)])

    @cached_property
    def split_scale(self) -> Scale:
        changes = [paired.change for paired in self.report.splits.values()]
        return scale_around_zero([end for each in changes for end in (each.low, each.high)])

    @property
    def left_out(self) -> list[str]:
        notes = list(self.payloads.left_out)
        if self.privacy.hides_rows:
            notes.append("Every row's text and id, the requests, the notices and the log: private.")
        if self.privacy.hides_prompts:
            notes.append("The prompts, and the proposer's summaries and rationales: private.")
        diffs = [diff for card in self.cards for diff in card.diffs.values()]
        if not all(diff.has_unchanged_text for diff in diffs):
            notes.append("The unchanged text in long diffs.")
        if any(diff.cut_short for diff in diffs):
            notes.append("The end of the longest diffs.")
        scores = self.log.iterations[0].scores if self.cards else {}
        labels = len({label for score in scores.values() for label in score.per_class_f1})
        if labels > MATRIX_LABELS and self.cards[0].tables.matrices:
            notes.append(f"In confusion matrices, all but {MATRIX_LABELS} of the {labels} labels.")
        if labels and labels > (listed := labels_listed(len(self.cards))):
            notes.append(f"In each edit's table, all but the {listed} labels that moved most.")
        return notes


def run_page(name: str, path: Path, site: SiteContext) -> Page:
    log = read_log(path)
    rows = [row for split in (log.metadata.rows or {}).values() for row in split]
    public = is_public(log.metadata, rows)
    words = site.words(source_text(log), public)
    privacy, lengths = words.privacy, [prompt_length(log.metadata, x) for x in log.iterations]
    verification, later = verify(log), later_results(log, site)
    if privacy.hides_rows:
        private = PrivateRun(log, words)
        shown, result = private.log, private.report(verification)
    else:
        shown, result = log, report(log, verification)
    requests = request_texts(list(map(_request_settings, log.iterations)), privacy.hides_rows)
    lacks = _text_lacks(log, privacy) if log.iterations else []
    is_trim = log.metadata.trims and log.iterations and verification.ok
    marked = marked_lines(shown, log.metadata.start_prompt) if is_trim else []
    others = other_results(log, site)
    view = RunView(Scores(shown), result, privacy, lengths, requests, lacks, later, others, marked)
    listing = _listing(name, view)
    summary = PageSummary(
        listing,
        privacy,
        public,
        claim=_claim(listing, view) if verification.ok else None,
        published_rows=0 if privacy.hides_rows else len(rows) or _rows_quoted(log),
        needs_review=words.needs_review(name),
        warnings=log_warnings(log, verification),
    )
    return Page(
        summary,
        "run.html",
        view,
        _share(listing, view),
        scripts=_SCRIPTS if log.iterations else (),
        blobs=view.payloads.blobs,
        log_file=view.payloads.log_file,
        placeholders=placeholders(view.scores, view.report, listing),
    )


def run_texts(path: Path) -> list[SourceText]:
    """Collect a run's texts, and those of its earlier rounds, which know what the user wrote."""
    log = read_log(path)
    texts = [source_text(log)]
    for ancestor in filter(None, [*log.metadata.ancestors, log.metadata.calibrates]):
        with suppress(LoopError, ValueError):
            earlier = read_log(path.with_name(ancestor.log))
            if earlier.metadata.run_id == ancestor.run_id:
                texts.append(source_text(earlier))
    return texts


def _request_settings(step: Iteration) -> dict[str, Any]:
    return {name: value for name, value in (step.request or {}).items() if name not in _TURNS}


def _text_lacks(log: RunLog, privacy: Privacy) -> list[str]:
    """Name what the winner was measured with that the page's copy of its prompt does not hold."""
    metadata, winner = log.metadata, log.iterations[log.best]
    rule = winner.calibration
    lacks = {
        "the words that are hidden here": privacy.hides_rows,
        "the examples": winner.examples and privacy.hides_rows,
        "the turns that the examples were sent in": winner.examples
        and winner.request
        and not privacy.hides_rows,
        "the rest of the request, with its reply format and limits": winner.request
        or metadata.request
        or metadata.template,
        "the calibration": rule and rule.bias,
        "the rule for abstaining": rule and rule.min_confidence,
        "asking in both orders": metadata.swap,
    }
    return [part for part, is_lacking in lacks.items() if is_lacking]


def _listing(name: str, view: RunView) -> Listing:
    result, metadata = view.report, view.log.metadata
    listing = Listing(
        name,
        group="Optimization runs",
        status="fails_verify",
        headline=ALTERED,
        task=metadata.task,
        timestamp=metadata.timestamp,
        split_hashes={str(split): digest for split, digest in metadata.split_hashes.items()},
    )
    if not view.verification.ok:
        return listing
    is_trim = view.log.metadata.trims is not None
    # An iteration of a trim that removes no part only scores what the trials left.
    edits = sum(not step.cut or bool(step.cut.parts) for step in view.log.iterations[1:])
    changes = [f"{signed(d)} on {s}" for s in ("A", "B") if (d := result.delta[s]) is not None]
    facts = (
        later_facts(view.later)
        | view.story.models
        | {
            "Trials" if is_trim else "Edits": f"{edits:,}",
            "Change": ", ".join(changes),
            "Cost": view.story.cost,
            "Verify": "passes in part" if view.verification.unchecked else "passes",
            "Stop": view.story.stop if result.finished else "",
        }
    )
    return replace(
        listing,
        status=_status(view),
        headline=result.headline,
        facts={label: fact for label, fact in facts.items() if fact},
    )


def _status(view: RunView) -> str:
    result, log = view.report, view.log
    if result.mock or not result.finished:
        return "mock" if result.mock else "unfinished"
    if result.verdict == "improved" and earlier_loss(log, log.best):
        return "gain_after_a_larger_loss"
    return result.verdict


def _share(listing: Listing, view: RunView) -> Share:
    share = Share(listing.task or listing.name, listing.headline, listing.status)
    if not (view.is_trusted and view.main_chart):
        return share
    picture = compact_picture(view.rows, view.timeline.best) if view.rows else None
    return replace(
        share,
        about=view.story.task or "",
        figure=view.on_c and (score(view.on_c[0]), score(view.on_c[1])),
        facts=later_facts(view.later)
        | view.story.models
        | {"Edits scored": f"{view.timeline.last:,}"},
        chart=view.main_chart,
        picture=picture,
        blobs={"picture": pack_json(picture.for_script())} if picture else {},
    )


def _claim(listing: Listing, view: RunView) -> Claim:
    is_derived = view.log.metadata.trims or view.log.metadata.calibrates
    return Claim(
        is_real=not view.report.mock,
        is_run=True,
        is_finished=view.report.finished,
        is_users_own=listing.is_users_own,
        is_showcase=listing.is_showcase,
        supersedes=not (is_derived and view.report.verdict == "worse"),
        recency=listing.recency,
    )


def _rows_quoted(log: RunLog) -> int:
    read = (failure for step in log.iterations for failure in step.failures_read)
    return len({failure.id for failure in read if failure.text_snippet})
