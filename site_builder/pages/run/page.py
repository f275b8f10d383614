"""Reads a log into its page, and into its line in the index."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loop.analysis.verification import verify
from loop.errors import LoopError
from loop.present.numbers import score, signed
from loop.present.report import report
from loop.runlog.reader import RunLog, read_log
from site_builder.blobs import pack_json
from site_builder.pages.context import SiteContext
from site_builder.pages.integrity import ALTERED, log_warnings
from site_builder.pages.later import later_facts, later_results
from site_builder.pages.page import Claim, Listing, Page, PageSummary
from site_builder.pages.run.rows import compact_picture
from site_builder.pages.run.scores import Scores
from site_builder.pages.run.story import placeholders
from site_builder.pages.run.view import RunView
from site_builder.privacy.public import is_public
from site_builder.privacy.runs import PrivateRun, source_text
from site_builder.privacy.scrubber import SourceText
from site_builder.sharing.share import Share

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


def run_page(name: str, path: Path, site: SiteContext) -> Page:
    log = read_log(path)
    rows = [row for split in (log.metadata.rows or {}).values() for row in split]
    public = is_public(log.metadata, rows)
    words = site.words(source_text(log), public)
    privacy, lengths = words.privacy, [len(step.prompt) for step in log.iterations]
    verification, later = verify(log), later_results(log, site)
    if privacy.hides_rows:
        private = PrivateRun(log, words)
        shown, result = private.log, private.report(verification)
    else:
        shown, result = log, report(log, verification)
    view = RunView(Scores(shown), result, privacy, lengths, later)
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
    """With those of the earlier rounds beside it, which know what the user wrote."""
    log = read_log(path)
    texts = [source_text(log)]
    for ancestor in filter(None, [*log.metadata.ancestors, log.metadata.calibrates]):
        with suppress(LoopError, ValueError):
            earlier = read_log(path.with_name(ancestor.log))
            if earlier.metadata.run_id == ancestor.run_id:
                texts.append(source_text(earlier))
    return texts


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
    changes = [f"{signed(d)} on {s}" for s in ("A", "B") if (d := result.delta[s]) is not None]
    facts = (
        later_facts(view.later)
        | view.story.models
        | {
            "Edits": f"{max(0, len(view.log.iterations) - 1):,}",
            "Change": ", ".join(changes),
            "Cost": view.story.cost,
            "Verify": "passes in part" if view.verification.unchecked else "passes",
            "Stop": view.story.stop if result.finished else "",
        }
    )
    return replace(
        listing,
        status="mock" if result.mock else result.verdict if result.finished else "unfinished",
        headline=result.headline,
        facts={label: fact for label, fact in facts.items() if fact},
    )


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
    return Claim(
        is_real=not view.report.mock,
        is_run=True,
        is_finished=view.report.finished,
        is_users_own=listing.is_users_own,
        is_showcase=listing.is_showcase,
        recency=listing.recency,
    )


def _rows_quoted(log: RunLog) -> int:
    read = (failure for step in log.iterations for failure in step.failures_read)
    return len({failure.id for failure in read if failure.text_snippet})
