"""How a page holds its bulk: gzip in base64, which a browser can unpack by itself.

The bulk of a page, compressed, each part within its share of the page's size.

What the card and the compact view show. It comes from a page's view, so it is as private.

What every kind of page hands to the build.

What a page may know of the site that it stands in.

What the page of any log says, and the build warns of, when the log is not whole.

The settlements and rechecks that came after a log.

What a log's classifier does, in a line.
"""

import base64
import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from loop.comparisons.versus_result import VersusResult, versus_result
from loop.metrics.intervals import PairedChange
from loop.reports import headlines
from loop.reports.follow_ups import FollowUp, follow_ups, latest
from loop.reports.verification import Verification
from loop.runlog.journal import LogFile
from loop.runlog.reader import ComparisonLog, RunLog, read_as
from loop.runlog.setup import ClassifierSetup
from loop.text import NOT_MEASURED, count, listing
from site_builder.charts.chart import Chart, Scale, Timeline
from site_builder.charts.picture import Picture
from site_builder.privacy.levels import Privacy, PrivacyPolicy
from site_builder.privacy.scrubber import PageWords, Scrubber, SourceText
from site_builder.sources import comparison_logs, page_path

# Bytes in the page.
_LOG_SHARE = 1_000_000


SHOWCASE = "showcase"
"""The name of the run that comes with a checkout."""
SHOWCASE_PAGES = (SHOWCASE, f"{SHOWCASE}.calibrated", f"{SHOWCASE}.versus")
"""With the logs that come beside it, in the order in which to read them."""

_LISTED_CHARS = 500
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


def pack(content: bytes) -> str:
    return base64.b64encode(compress(content)).decode()


def pack_json(value: Any) -> str:
    return pack(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def pack_texts(texts: Mapping[str, str], **more: Any) -> str:
    """Prompts repeat each other at a distance that gzip cannot see, so lines are stored once."""
    lines: dict[str, int] = {}
    coded = {
        key: [lines.setdefault(line, len(lines)) for line in text.split("\n")]
        for key, text in texts.items()
    }
    return pack_json({"lines": list(lines), "texts": coded, **more})


@dataclass
class Payloads:
    blobs: dict[str, str] = field(default_factory=dict)
    """Gzip in base64, by name."""
    requests: set[str] = field(default_factory=set)
    """Keys of the proposer requests that the page holds."""
    log_file: bytes | None = None
    """The log in gzip, when it is too large for the page and is published beside it."""
    left_out: list[str] = field(default_factory=list)

    def add_if_small(self, name: str, blob: str, share: int, otherwise: str) -> None:
        if len(blob) <= share:
            self.blobs[name] = blob
        else:
            self.left_out.append(otherwise)

    def add_log(self, log: LogFile) -> None:
        with log.path.open("rb") as file:
            # A growing log may be longer by now than what was read.
            packed = compress(file.read(-1 if log.torn_line else log.whole_bytes))
        note = "The log is too large to embed, so it is a file beside the page."
        self.add_if_small("log", base64.b64encode(packed).decode(), _LOG_SHARE, note)
        if "log" not in self.blobs:
            self.log_file = packed


@dataclass(frozen=True)
class Share:
    task: str
    headline: str
    status: str
    about: str = ""
    """What is classified, or compared."""
    figure: tuple[str, str] | None = None
    """The score before and after."""
    facts: Mapping[str, str] = field(default_factory=dict)
    chart: Chart | None = None
    interval: tuple[PairedChange, Scale] | None = None
    """For a page that has no curve."""
    picture: Picture | None = None
    blobs: Mapping[str, str] = field(default_factory=dict)

    @property
    def timeline(self) -> Timeline | None:
        """Of a run that has edits to step through."""
        return self.chart.timeline if self.chart and self.chart.timeline.last else None


def shortened(text: str) -> str:
    """For a list of up to a thousand texts, which should stay within a few megabytes."""
    if len(text) <= _LISTED_CHARS:
        return text
    return f"{text[:_LISTED_CHARS]}… ({len(text):,} characters in all)"


@dataclass(frozen=True)
class Listing:
    """A page, as the index and the other pages name it."""

    name: str
    group: str
    """The index's heading for it."""
    status: str
    """A verdict, or why there is none."""
    headline: str
    task: str | None = None
    timestamp: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    split_hashes: dict[str, str] = field(default_factory=dict)
    has_page: bool = True
    about: str | None = None
    """The first paragraph of its write-up."""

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
    """A page's case for being featured. The greatest wins."""

    is_real: bool
    is_run: bool
    is_finished: bool
    is_users_own: bool
    is_showcase: bool
    recency: tuple[datetime, str]


@dataclass(frozen=True)
class PageSummary:
    """What the build needs to know of a page, also of one that it does not make again."""

    listing: Listing
    privacy: Privacy
    is_public: bool
    """Whether its task says so."""
    claim: Claim | None = None
    """`None` for a page that is never featured."""
    published_rows: int = 0
    needs_review: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    summary: PageSummary
    template: str
    view: Any
    """All that the template may show. For a private task it holds nothing private."""
    share: Share
    scripts: tuple[str, ...] = ()
    blobs: Mapping[str, str] = field(default_factory=dict)
    log_file: bytes | None = None
    """A log in gzip that is too large for the page, and is published beside it."""
    placeholders: Mapping[str, str] = field(default_factory=dict)
    """What a write-up may quote."""
    writeup: Markup | None = None
    """The publisher's own."""


@dataclass(frozen=True)
class SiteContext:
    sources: Mapping[str, Path]
    """By page name."""
    policy: PrivacyPolicy
    scrubber: Callable[[], Scrubber]
    _later: dict[Path, list[Path]] = field(default_factory=dict)

    def words(self, text: SourceText, is_public: bool) -> PageWords:
        return PageWords(self.policy.level(is_public), text, self.scrubber)

    def later_logs(self, folder: Path) -> list[Path]:
        """The comparisons and settlements in the site, and in this folder."""
        if folder not in self._later:
            self._later[folder] = comparison_logs(self.sources.values(), [folder])
        return self._later[folder]

    def name_of(self, path: Path) -> str | None:
        """`None` for a log that has no page here."""
        wanted = path.resolve()
        return next((name for name, own in self.sources.items() if own.resolve() == wanted), None)

    def name_of_file(self, file: str, near: Path) -> str | None:
        """Of the log that another names: the one beside it, or else the only one of that name."""
        namesakes = {name: path for name, path in self.sources.items() if path.name == file}
        beside = [
            x for x, path in namesakes.items() if path.resolve().parent == near.resolve().parent
        ]
        return next(iter(beside or (namesakes if len(namesakes) == 1 else [])), None)


def quotable(listing: Listing, measured: Mapping[str, str | None]) -> dict[str, str]:
    """What a write-up may quote as `{{ name }}`: no more than the page itself claims."""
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
    """`None` where its log is not part of the site."""


def later_results(log: RunLog | ComparisonLog, site: SiteContext) -> list[LaterResult]:
    """Also those that lie beside the log unpublished, or its page would give a stale verdict."""
    found = follow_ups(log, site.later_logs(log.path.parent))
    newest = filter(None, (latest(found, kind) for kind in ("settlement", "recheck")))
    return [_result(follow_up, site.name_of(follow_up.log)) for follow_up in newest]


def later_facts(results: list[LaterResult]) -> dict[str, str]:
    return {result.title: result.status.replace("_", " ") for result in results}


def recheck_status(result: VersusResult) -> str | None:
    """`None` for any other comparison."""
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
    """Needs a primary axis."""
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
