"""Reads a log into its page, and into its line in the index."""

from dataclasses import replace
from pathlib import Path

from loop.analysis.verification import verify
from loop.present.numbers import count, signed
from loop.present.report import report
from loop.runlog.reader import RunLog, read_log
from site_builder.pages.integrity import ALTERED, log_warnings
from site_builder.pages.page import Claim, Listing, Page
from site_builder.pages.run.scores import Scores
from site_builder.pages.run.story import placeholders
from site_builder.pages.run.view import RunView
from site_builder.privacy.levels import Privacy
from site_builder.privacy.review import words_to_review
from site_builder.privacy.runs import PrivateRun

_SCRIPTS = ("search", "player", "prompts", "compare", "rows", "charts")


def run_page(name: str, path: Path, privacy: Privacy) -> Page:
    log = read_log(path)
    lengths = [len(step.prompt) for step in log.iterations]
    if privacy.hides_rows:
        private, verification = PrivateRun(log, privacy), verify(log)
        view = RunView(Scores(private.log), private.report(verification), privacy, lengths)
        needs_review = words_to_review(name, private.scrubber)
    else:
        view = RunView(Scores(log), report(log), privacy, lengths)
        verification, needs_review = view.verification, []
    listing = _listing(name, view)
    return Page(
        listing,
        "run.html",
        view,
        scripts=_SCRIPTS if log.iterations else (),
        blobs=view.payloads.blobs,
        log_file=view.payloads.log_file,
        claim=_claim(listing, view) if verification.ok else None,
        placeholders=placeholders(view.scores, view.report, listing.headline),
        published_rows=0 if privacy.hides_rows else _rows_with_text(log),
        needs_review=needs_review,
        warnings=log_warnings(log, verification),
    )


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
    edits = count(max(0, len(view.log.iterations) - 1), "edit")
    changes = [f"{signed(d)} on {s}" for s in ("A", "B") if (d := result.delta[s]) is not None]
    facts = {
        "Classifier": "none called" if result.mock else metadata.model,
        "Stop": f"{result.done_signal or 'not yet'}, after {edits}",
        "Change": ", ".join(changes),
        "Cost": view.story.cost,
        "Verify": "passes in part" if view.verification.unchecked else "passes",
    }
    return replace(
        listing,
        status="mock" if result.mock else result.verdict if result.finished else "unfinished",
        headline=result.headline,
        facts={label: fact for label, fact in facts.items() if fact},
    )


def _claim(listing: Listing, view: RunView) -> Claim:
    return Claim(
        is_real=not view.report.mock,
        is_run=True,
        is_finished=view.report.finished,
        is_users_own=not listing.is_showcase,
        recency=listing.recency,
    )


def _rows_with_text(log: RunLog) -> int:
    if rows := log.metadata.rows:
        return sum(map(len, rows.values()))
    read = (failure for step in log.iterations for failure in step.failures_read)
    return len({failure.id for failure in read if failure.text_snippet})
