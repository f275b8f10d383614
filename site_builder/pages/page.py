"""Defines the `Page` that each kind of source is read into, and the parts that all kinds share.

Those are its compressed data, its entry in the index, what its card shows, its later settlements
and rechecks, and the sentence that describes its task.
"""

import base64
import gzip
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from loop.comparisons.versus_result import VersusResult, versus_result
from loop.metrics.intervals import PairedChange
from loop.reports import headlines
from loop.reports.follow_ups import FollowUp, follow_ups, latest, other_check_title, other_checks
from loop.reports.verification import Verification
from loop.runlog.fingerprints import without_texts
from loop.runlog.journal import LogFile
from loop.runlog.reader import ComparisonLog, RunLog, read_as
from loop.runlog.setup import ClassifierSetup, TunedOn
from loop.text import NOT_MEASURED, count, listing
from site_builder.charts.chart import Chart, Scale, Timeline
from site_builder.charts.picture import Picture
from site_builder.privacy import Privacy, PrivacyPolicy
from site_builder.privacy.scrubber import PageWords, Scrubber, SourceText
from site_builder.sources import comparison_logs, page_path

SHOWCASE = "showcase"
"""This run comes with a checkout."""
SHOWCASE_PAGES = (SHOWCASE, *(f"{SHOWCASE}.{x}" for x in ("trimmed", "calibrated", "versus")))
"""The showcase has these logs, which are listed in the order in which to read them."""

# The log may take this many bytes of the page.
_LOG_SHARE = 1_000_000
_LISTED_CHARS = 500
_HEADLINE = re.compile(r"(.*) (\([^()]*interval[^()]*\)\.?) ?(.*)", re.DOTALL)
_NEVER = datetime.min.replace(tzinfo=UTC)
# A page has no use for the marks that set a command apart in a terminal.
ALTERED = headlines.ALTERED.replace("`", "")
# Labels are named in full up to this many characters.
_LABELS_NAMED = 90
_TASKS = {
    "single": "Sorting {items} by {axis}: {labels}",
    "multi": "Tagging {items} by {axis}, with any of: {labels}",
    "ordinal": "Grading {items} on a scale of {axis}: {labels}",
}


def compress(content: bytes) -> bytes:
    # Past a megabyte, the last few percent are not worth the time.
    return gzip.compress(content, compresslevel=6 if len(content) < 2**20 else 3, mtime=0)


def _without_seen_texts(log: bytes) -> bytes:
    """Put fingerprints in place of the private rows that format 3 kept in `tuned_on`."""
    first, newline, rest = log.lstrip().partition(b"\n")
    if b'"tuned_on"' not in first:
        return log
    record = json.loads(first)
    tuned_on = TunedOn.model_validate(record.get("tuned_on", {}))
    if record.get("public") or not tuned_on.rows:
        return log
    record["tuned_on"] = without_texts(tuned_on).model_dump()
    return json.dumps(record).encode() + newline + rest


def pack(content: bytes) -> str:
    """Encode bytes as gzip in base64, which a browser can unpack without a library."""
    return base64.b64encode(compress(content)).decode()


def pack_json(value: Any) -> str:
    return pack(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def pack_texts(texts: Mapping[str, str], **more: Any) -> str:
    """Pack texts with each line stored once, since they repeat too far apart for gzip to see."""
    lines: dict[str, int] = {}
    coded = {
        key: [lines.setdefault(line, len(lines)) for line in text.split("\n")]
        for key, text in texts.items()
    }
    return pack_json({"lines": list(lines), "texts": coded, **more})


@dataclass
class Payloads:
    """The compressed data of a page, each part within its share of the page's size."""

    blobs: dict[str, str] = field(default_factory=dict)
    """Each name maps to gzip in base64."""
    requests: set[str] = field(default_factory=set)
    """The page holds the proposer's requests that have these keys."""
    log_file: bytes | None = None
    """A log that is too large for the page is published beside it, in gzip."""
    left_out: list[str] = field(default_factory=list)

    def add_if_small(self, name: str, blob: str, share: int, otherwise: str) -> None:
        if len(blob) <= share:
            self.blobs[name] = blob
        else:
            self.left_out.append(otherwise)

    def add_log(self, log: LogFile) -> None:
        with log.path.open("rb") as file:
            # A growing log may be longer by now than what was read.
            packed = compress(
                _without_seen_texts(file.read(-1 if log.torn_line else log.whole_bytes))
            )
        note = "The log is too large to embed, so it is a file beside the page."
        self.add_if_small("log", base64.b64encode(packed).decode(), _LOG_SHARE, note)
        if "log" not in self.blobs:
            self.log_file = packed


@dataclass(frozen=True)
class Share:
    """What the card and the compact view show. It is taken from the page, and is as private."""

    task: str
    headline: str
    status: str
    about: str = ""
    """This says what is classified or compared."""
    figure: tuple[str, str] | None = None
    """These are the scores before and after."""
    facts: Mapping[str, str] = field(default_factory=dict)
    chart: Chart | None = None
    interval: tuple[PairedChange, Scale] | None = None
    """The interval is drawn when there is no chart."""
    picture: Picture | None = None
    blobs: Mapping[str, str] = field(default_factory=dict)

    @property
    def timeline(self) -> Timeline | None:
        """Return the timeline if the run has edits to step through."""
        return self.chart.timeline if self.chart and self.chart.timeline.last else None


def headline_parts(headline: str) -> tuple[str, str, str]:
    """Split a headline into its claim, its interval in brackets, and any sentence after that."""
    found = _HEADLINE.fullmatch(headline)
    return (found[1], found[2], found[3]) if found else (headline, "", "")


def shortened(text: str) -> str:
    """Cut a text short enough that a list of a thousand stays within a few megabytes."""
    if len(text) <= _LISTED_CHARS:
        return text
    return f"{text[:_LISTED_CHARS]}… ({len(text):,} characters in all)"


@dataclass(frozen=True)
class Listing:
    """A page's entry in the index, and in the other pages' lists."""

    name: str
    group: str
    """The index lists the page under this heading."""
    status: str
    """The status is a verdict, or the reason why there is none."""
    headline: str
    task: str | None = None
    timestamp: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    split_hashes: dict[str, str] = field(default_factory=dict)
    has_page: bool = True
    about: str | None = None
    """This is the first paragraph of the page's write-up."""

    @property
    def path(self) -> str:
        return page_path(self.name)

    @property
    def is_showcase(self) -> bool:
        return self.name == SHOWCASE

    @property
    def is_users_own(self) -> bool:
        return self.name not in SHOWCASE_PAGES

    @property
    def started(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.timestamp or "")
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    @property
    def recency(self) -> tuple[datetime, str]:
        return self.started or _NEVER, self.name


class Claim(NamedTuple):
    """A page's rank for being featured, in which the greatest wins."""

    is_real: bool
    is_run: bool
    is_finished: bool
    is_users_own: bool
    is_showcase: bool
    supersedes: bool
    """A trim or a calibration that made things worse does not take the place of its run."""
    recency: tuple[datetime, str]


@dataclass(frozen=True)
class PageSummary:
    """What the build needs to know of a page, also of one that it does not make again."""

    listing: Listing
    privacy: Privacy
    is_public: bool
    """This is true if the task says that it is public."""
    claim: Claim | None = None
    """The claim is `None` for a page that is never featured."""
    published_rows: int = 0
    needs_review: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    """Everything that is needed to render one source's files."""

    summary: PageSummary
    template: str
    view: Any
    """The template may show all of this, so for a private task it holds nothing private."""
    share: Share
    scripts: tuple[str, ...] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)
    log_file: bytes | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict)
    """A write-up may quote these values."""
    writeup: Markup | None = None


@dataclass(frozen=True)
class SiteContext:
    """What a page may know of the site that it is part of."""

    sources: Mapping[str, Path]
    """Each page's name maps to its source."""
    policy: PrivacyPolicy
    scrubber: Callable[[], Scrubber]
    _later: dict[Path, list[Path]] = field(default_factory=dict)

    def words(self, text: SourceText, is_public: bool) -> PageWords:
        return PageWords(self.policy.level(is_public), text, self.scrubber)

    def later_logs(self, folder: Path) -> list[Path]:
        """List the comparisons and settlements that are in the site or in this folder."""
        if folder not in self._later:
            self._later[folder] = comparison_logs(self.sources.values(), [folder])
        return self._later[folder]

    def name_of(self, path: Path) -> str | None:
        """Return the name of a log's page, or `None` if it has none here."""
        wanted = path.resolve()
        return next((name for name, own in self.sources.items() if own.resolve() == wanted), None)

    def name_of_file(self, file: str, near: Path) -> str | None:
        """Find the page of a log that another names: the one beside it, or its only namesake."""
        namesakes = {name: path for name, path in self.sources.items() if path.name == file}
        beside = [
            x for x, path in namesakes.items() if path.resolve().parent == near.resolve().parent
        ]
        return next(iter(beside or (namesakes if len(namesakes) == 1 else [])), None)


def quotable(listing: Listing, measured: Mapping[str, str | None]) -> dict[str, str]:
    """Return what a write-up may quote as `{{ name }}`, which is no more than the page claims."""
    known = {"headline": listing.headline, "verdict": listing.status.replace("_", " ")}
    if listing.status == "fails_verify":
        return known | dict.fromkeys(measured, "not verified")
    return known | {name: value or NOT_MEASURED for name, value in measured.items()}


def log_warnings(log: LogFile, verification: Verification) -> list[str]:
    warnings = [f"{log.path}, line {log.torn_line}: torn, and left out"] if log.torn_line else []
    if verification.mismatch:
        warnings.append(f"{log.path} fails `loop verify` at {verification.mismatch}")
    return warnings


@dataclass(frozen=True)
class LaterResult:
    title: str
    status: str
    headline: str
    page: str | None
    """The page is `None` if the log is not part of the site."""


def later_results(log: RunLog | ComparisonLog, site: SiteContext) -> list[LaterResult]:
    """List a log's latest settlement and recheck, also if they lie beside it unpublished."""
    found = follow_ups(log, site.later_logs(log.path.parent))
    newest = filter(None, (latest(found, kind) for kind in ("settlement", "recheck")))
    return [_result(follow_up, site.name_of(follow_up.log)) for follow_up in newest]


def other_results(log: RunLog, site: SiteContext) -> list[LaterResult]:
    """List the checks of other classifiers than the winner, which no badge or card may claim."""
    checks = other_checks(follow_ups(log, site.later_logs(log.path.parent)))
    return [replace(_result(x, site.name_of(x.log)), title=other_check_title(x)) for x in checks]


def later_facts(results: list[LaterResult]) -> dict[str, str]:
    return {result.title: result.status.replace("_", " ") for result in results}


def recheck_status(result: VersusResult) -> str | None:
    """Return whether a recheck held, as a status, or `None` for any other comparison."""
    return {True: "held", False: "did_not_hold", None: None}[result.held]


def _result(follow_up: FollowUp, name: str | None) -> LaterResult:
    title = "Settled later" if follow_up.verdict else "Being settled"
    status: str = follow_up.verdict or "unfinished"
    if follow_up.kind == "recheck":
        title = f"Rechecked on {follow_up.timestamp[:10]}"
        # A recheck can miss a floor with no detectable change in its score.
        status = recheck_status(versus_result(read_as(ComparisonLog, follow_up.log))) or status
    return LaterResult(title, status, follow_up.headline, name and page_path(name))


def task_sentence(setup: ClassifierSetup) -> str:
    """Say in one line what a classifier does. Its setup must have a primary axis."""
    axis, columns = setup.open_primary_axis(), setup.text_columns
    items = f"rows of {listing(columns, 3)}" if len(columns) > 1 else "texts"
    name, labels = axis.name.replace("_", " "), labels_in_words(axis.labels)
    return _TASKS[axis.kind].format(items=items, axis=name, labels=labels)


def labels_in_words(labels: Sequence[str]) -> str:
    if len(", ".join(labels)) <= _LABELS_NAMED:
        return _either(labels)
    examples = [label for label in labels[:2] if len(label) <= _LABELS_NAMED / 2]
    return count(len(labels), "label") + (f", such as {_either(examples)}" if examples else "")


def every_label(setup: ClassifierSetup) -> list[str]:
    return [label for axis in setup.axes.values() for label in axis.labels]


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
